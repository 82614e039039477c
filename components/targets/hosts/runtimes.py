"""What differs between jobs that run as processes and jobs that run in containers."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from ...images import needs
from ...images.references import InvalidImageError, parse
from ...machines import parts
from ...machines.reach import Remote
from ...runs.run import Run
from ...spec.machines import Docker
from ...spec.problems import Problem
from ..support import Limit
from . import built_images, orders
from .deployment import HostsTarget
from .pulls import HostPulls

_LIMITS = {
    "jobs.kubernetes": Limit("there is no cluster"),
    "volumes.size": Limit("a volume is as large as the disk under it"),
}


class ProcessTarget(HostsTarget):
    _NO_CONTAINER = Limit("jobs run as plain processes unless runtime is docker")
    limits: ClassVar[Mapping[str, Limit]] = _LIMITS | dict.fromkeys(
        (
            *("jobs.image", "jobs.resources.cpu", "jobs.resources.memory", "jobs.resources.shm"),
            *("images", "mirrors", "fillMirrors", "registries"),
        ),
        _NO_CONTAINER,
    )

    def _runtime(self, host: Remote) -> parts.Part:
        return parts.python(host.settings.python, self._settings.packages)

    def validate(self, runs: Mapping[str, Run]) -> Iterator[Problem]:
        yield from super().validate(runs)
        if self._settings.docker != Docker():
            yield Problem("target.docker", "it is set, but runtime is process.", "Set runtime: docker, or remove it.")

    def _remarks(self, run: Run) -> Iterator[Problem]:
        yield from super()._remarks(run)
        own = [name for name, host in self._fleet.hosts.items() if host.settings.python]
        if run.requirements is not None and own:
            message = f"nothing is installed on {', '.join(own)}, where the settings name a Python."
            yield Problem(f"jobs.{run.name}.requirements", message)


class DockerTarget(HostsTarget):
    loads_images = True
    limits: ClassVar[Mapping[str, Limit]] = _LIMITS | {
        "jobs.requirements": Limit("a container has the packages of its image")
    }

    def _runtime(self, host: Remote) -> parts.Part:
        return parts.docker(self._settings.docker, self._settings.packages)

    def images(self, runs: Mapping[str, Run], *, surveyed: bool = False) -> list[needs.Need]:
        uses = ((orders.source_image(run), f"jobs.{name}.image", name) for name, run in runs.items() if not run.build)
        return needs.listed([*uses, *needs.bases(run.build for run in runs.values())], self.stack.settings.mirrors)

    def pulls(self, runs: Mapping[str, Run]) -> HostPulls:
        return HostPulls(self._fleet, self.stack.settings, runs)

    def loaded_images(self, run: Run) -> list[str | None]:
        hosts = self._fleet.hosts
        return built_images.contents(run, [host for name, host in hosts.items() if name in (run.job.hosts or hosts)])

    def validate(self, runs: Mapping[str, Run]) -> Iterator[Problem]:
        yield from super().validate(runs)
        if any(host.settings.python for host in self._fleet.hosts.values()):
            yield Problem("target", "python is set, but containers use the Python of their image.", "Remove it.")
        for name, run in runs.items():
            try:
                parse(run.job.image or "default")
            except InvalidImageError as error:
                yield Problem(f"jobs.{name}.image", f"{error}.", "Write it like registry.example.com/team/torch:2.7.")


RUNTIMES: Mapping[str, type[HostsTarget]] = {"process": ProcessTarget, "docker": DockerTarget}
