"""A loaded bundle as the source from which the mirrors are filled."""

import json
from collections.abc import Collection, Iterable
from contextlib import suppress

from ..node.provision import system
from ..offline import LoadedBundle
from .bundled import BundledImage
from .lookups import Lookups
from .needs import Need
from .references import parse

_RECORD = "delivered.json"


class Delivery:
    """It notes what has arrived: an idle `up` asks no registry, and a tag that the site moves stays moved."""

    def __init__(self, bundle: LoadedBundle, needs: Iterable[Need], unseen: Collection[str]) -> None:
        mirrored = (need for need in needs if need.source != need.pulled and parse(need.pulled).registry not in unseen)
        self.images = {need: image for need in mirrored if (image := BundledImage.find(bundle, need.source))}
        self._record, self._arrived = bundle.folder / _RECORD, set[str]()
        with suppress(OSError, ValueError, KeyError):
            self._arrived = set(json.loads(self._record.read_bytes())["format-1"])

    @property
    def is_done(self) -> bool:
        return all(need.pulled in self._arrived for need in self.images)

    def offer(self, lookups: Lookups) -> None:
        """From here on, `lookups` asks the bundle and not the images' own registries."""
        held = lookups.ask(need.pulled for need in self.images)
        for need, image in self.images.items():
            is_settled = need.pulled in self._arrived and isinstance(held[need.pulled], str)
            lookups.answers[need.source] = held[need.pulled] if is_settled else image.digest
            lookups.bundled[need.source] = image

    def note(self, lookups: Lookups) -> None:
        """Once the copies are made."""
        now = {need.pulled for need, image in self.images.items() if lookups.answers[need.pulled] == image.digest}
        if now - self._arrived:
            with suppress(OSError):
                system.write_text(self._record, json.dumps({"format-1": sorted(self._arrived | now)}))
