"""The images that a stack needs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .mirrors import rewrite
from .references import Reference, parse

if TYPE_CHECKING:
    from .builds import Build


@dataclass(frozen=True)
class Need:
    source: str
    """Where it is published, in full: docker.io/library/busybox:1.37."""
    pulled: str
    """What the target asks for, in full. The same as `source` unless a mirror covers it."""
    path: str
    """The first setting that brings it in, such as jobs.mnist.image or target.trainer."""
    jobs: tuple[str, ...] = ()
    """Those whose own pods or containers use it."""

    @property
    def is_the_platforms(self) -> bool:
        """Of a controller, a runtime or the helper, and of no job."""
        return self.path.startswith("target.")


def listed(uses: Iterable[tuple[str, str, str | None]], mirrors: Mapping[str, str]) -> list[Need]:
    """Each image once, from (image as written, path, job or None) for each use."""
    found: dict[str, tuple[str, dict[str | None, None]]] = {}
    for image, path, job in uses:
        found.setdefault(in_full(image), (path, {}))[1][job] = None
    return [
        Need(source, in_full(rewrite(source, mirrors)), path, tuple(filter(None, jobs)))
        for source, (path, jobs) in found.items()
    ]


def bases(builds: Iterable["Build | None"]) -> list[tuple[str, str, None]]:
    """Their uses, for `listed`. Only a build needs them, and the built image is in no list: `up` makes it."""
    return [(base, f"images.{build.name}", None) for build in builds if build for base in build.bases]


def in_full(image: str) -> str:
    found = parse(image)
    return str(found if found.version else Reference(found.registry, found.path, "latest"))
