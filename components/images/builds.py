"""An entry of `trainup:images` with its files read: what to build, and the name that its inputs give it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ..folders import cache_folder
from ..node.system import fingerprint
from ..spec.images import Image
from ..spec.problems import FROM_PROJECT, refusal
from . import context, dockerfiles, mirrors, recipes
from .context import Context, ContextError
from .references import InvalidImageError, parse

NO_REGISTRY = "trainup.internal"
"""Begins the name of an image that has no `registry`. No such host exists, but `trainup:mirrors` may map it to one."""
MAX_TEXT_BYTES = 1 << 20
# Files count by content, and the rest says where things are.
_NOT_IN_TAG = {"dockerfile", "context", "mirrors", "registry"}


@dataclass(frozen=True)
class Build:
    name: str
    image: Image = field(repr=False)
    source: str
    """The Dockerfile, before mirrors are applied."""
    context: Context | None = field(default=None, repr=False)
    """None for a recipe."""
    certificate: str | None = field(default=None, repr=False)
    bundled: Path | None = None
    """Its archive, if a loaded bundle has it."""

    @cached_property
    def tag(self) -> str:
        """A recipe counts by its settings, not by the Dockerfile that this release of trainup makes of them."""
        settings = self.image.model_dump(by_alias=True, exclude_defaults=True, exclude=_NOT_IN_TAG)
        files = self.context and [self.source, dict(self.context.entries)]
        return fingerprint([settings, files])[:16]

    @property
    def identity(self) -> str:
        """The same in every stack."""
        return f"{self.name}:{self.tag}"

    @property
    def reference(self) -> str:
        """Before mirrors are applied, like a job's `image`."""
        return f"{(self.image.registry or NO_REGISTRY).rstrip('/')}/{self.identity}"

    @property
    def local_name(self) -> str:
        """On the engine that builds it, and on hosts that get it over SSH."""
        return f"{NO_REGISTRY}/{self.identity}"

    def in_registry(self, mapped: Mapping[str, str]) -> str | None:
        """The name that it is pushed and pulled by; None where the stack has no registry for it."""
        name = mirrors.rewrite(self.reference, mapped)
        return None if name == self.local_name else name

    @property
    def archive(self) -> Path:
        """If this holds the image as `docker save` writes it, nothing is built."""
        return self.bundled or cache_folder() / "images" / f"{self.name}-{self.tag}.tar"

    @cached_property
    def _mentions(self) -> list[dockerfiles.Mention]:
        return dockerfiles.mentions(self.source, self.image.args, self.image.platform)

    @property
    def bases(self) -> list[str]:
        """The images that the build pulls, as written."""
        return list(dict.fromkeys(each.image for each in self._mentions))

    def dockerfile(self, mapped: Mapping[str, str], fetched: Mapping[str, str] | None = None) -> str:
        """`fetched` gives other names for some of the bases."""
        names = {base: mirrors.rewrite(base, mapped) for base in self.bases} | dict(fetched or {})
        return dockerfiles.renamed(self.source, self._mentions, names)


def read(name: str, image: Image, project: Path, is_left_out: Callable[[Path], bool]) -> Build:
    """Raises Refusal."""
    at = f"images.{name}"
    for _, message, remedy in mirrors.validate({NO_REGISTRY: image.registry} if image.registry else {}):
        raise refusal(f"{at}.registry", message, remedy)
    try:
        if image.base:
            parse(image.base)
            return Build(name, image, recipes.dockerfile(image), certificate=_certificate(at, image, project))
        build = _from_dockerfile(name, image, project, is_left_out)
        build.dockerfile({})
    except InvalidImageError as error:
        if image.base:
            raise refusal(f"{at}.base", f"{error}.", "Write it like registry.example.com/team/torch:2.7.") from None
        raise refusal(f"{at}.dockerfile", f"{error}.", "Correct it, or give its ARG a value under args.") from None
    return build


def _from_dockerfile(name: str, image: Image, project: Path, is_left_out: Callable[[Path], bool]) -> Build:
    at, folder = f"images.{name}", _path(project, image.context or ".")
    if not os.path.isdir(folder):
        raise refusal(f"{at}.context", f"{image.context} is not a folder.", FROM_PROJECT)
    written = image.dockerfile or "Dockerfile"
    places = [*([_path(project, written)] if image.dockerfile else []), _path(folder, written)]
    file = next(filter(os.path.isfile, places), places[0])
    source = _text(f"{at}.dockerfile", file, project)
    folder = folder if image.context else file.parent
    try:
        return Build(name, image, source, context.read(folder, file, is_left_out))
    except ContextError as error:
        shown = os.path.relpath(folder, project)
        raise refusal(f"{at}.context", f"the folder {shown} {error.message}", error.remedy) from None


def _certificate(at: str, image: Image, project: Path) -> str | None:
    text = _text(f"{at}.mirrors.ca", _path(project, image.mirrors.ca), project) if image.mirrors.ca else None
    if text is not None and ("BEGIN CERTIFICATE" not in text or "PRIVATE KEY" in text):
        remedy = "Name a file with certificates in PEM form, and no key."
        raise refusal(f"{at}.mirrors.ca", f"{image.mirrors.ca} is not a certificate.", remedy)
    return text


def _path(start: Path, written: str) -> Path:
    return Path(os.path.abspath(start / os.path.expanduser(written)))


def _text(at: str, file: Path, project: Path) -> str:
    shown = os.path.relpath(file, project)
    try:
        if file.stat().st_size > MAX_TEXT_BYTES:
            raise refusal(at, f"{shown} is larger than 1 MiB.", "Check that it is the right file.")
        return file.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise refusal(at, f"{shown} cannot be read: {error.strerror}.", FROM_PROJECT) from None
