"""Asks registries for digests: several at once, and each question once in an `up`."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from .bundled import BundledImage
from .crane import Crane, RegistryError
from .references import parse

Answer = str | RegistryError | None
"""A digest; why the registry would not say; or None for an image that it does not have."""

_AT_ONCE = 8


class Lookups:
    def __init__(self, crane: Crane, seconds: float = 15.0) -> None:
        self.crane, self._seconds = crane, seconds
        self.answers: dict[str, Answer] = {}
        self.bundled: dict[str, BundledImage] = {}
        """The sources for which a loaded bundle stands in."""
        self._silent: dict[str, RegistryError] = {}

    def ask(self, images: Iterable[str]) -> dict[str, Answer]:
        wanted = list(dict.fromkeys(images))
        new = [image for image in wanted if image not in self.answers]
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            self.answers.update(zip(new, pool.map(self._answer, new), strict=True))
        return {image: self.answers[image] for image in wanted}

    def _answer(self, image: str) -> Answer:
        """A registry that does not answer costs one timeout, however many images it holds."""
        registry = parse(image).registry
        if registry in self._silent:
            return self._silent[registry]
        try:
            return self.crane.digest(image, self._seconds)
        except RegistryError as error:
            if error.fault == "unreachable":
                self._silent[registry] = error
            return error
