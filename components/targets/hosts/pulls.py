"""Hosts pull a run's tag themselves, agree on one digest, and start and restart containers by the image's id."""

from collections.abc import Mapping

from ...images.needs import in_full
from ...images.pinning import Pulls
from ...machines import loading
from ...machines.fleet import Fleet
from ...machines.reach import on_each
from ...runs.run import Run
from ...spec.settings import Settings
from . import orders


class HostPulls(Pulls):
    pins_by_itself = True

    def __init__(self, fleet: Fleet, settings: Settings, runs: Mapping[str, Run]) -> None:
        self._fleet, self._settings, self._runs = fleet, settings, runs

    def of(self, job: str) -> list[str]:
        image = orders.image(self._runs[job], self._settings)
        return [in_full(image)] if image and not self._runs[job].bundled else []

    def may_have(self, image: str) -> bool:
        """A host that cannot say might have it."""
        answers = on_each(self._fleet.hosts.values(), lambda host: loading.content_on(host, image))
        return any(answer is not None for answer in answers.values())
