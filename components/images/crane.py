"""Talks to registries through crane. Logins reach it in a private file, never in its arguments."""

import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from .. import programs
from ..folders import cache_folder, scratch
from ..programs import Program
from ..spec.problems import Problem, Refusal, refusal
from .access import Access
from .references import parse

LOOK_SECONDS = 20.0
Fault = Literal["missing", "denied", "untrusted", "unreachable", "other"]
Progress = Callable[[str], None] | None

_FAULTS: Sequence[tuple[Fault, str]] = (
    ("untrusted", r"x509:|failed to verify certificate"),
    ("denied", r"UNAUTHORIZED|DENIED|status code 40[13]|error getting credentials"),
    ("missing", r"MANIFEST_UNKNOWN|NAME_UNKNOWN|NOT_FOUND|/manifests/\S+ unexpected status code 404"),
    ("untrusted", r"HTTP response to HTTPS"),
    ("unreachable", r"dial tcp|proxyconnect|timeout|no answer in|connection reset|\bEOF\b|status code 50[234]"),
)
_REMEDIES: dict[Fault, str] = {
    "missing": "Check the image's name and tag.",
    "denied": "Check the image's name, and the registry's login under trainup:registries or from `docker login`.",
    "untrusted": "Under trainup:registries, give the registry its ca, or insecure: true if it serves plain HTTP.",
    "unreachable": "Check the registry's name, and this machine's network and HTTPS_PROXY.",
    "other": "",
}
_STAMP = re.compile(r"^\d{4}/\d\d/\d\d \d\d:\d\d:\d\d ", re.MULTILINE)
DOWNLOADED = "v0.21.6"
_ABSENT = "crane, which talks to registries, is not installed."
_RETRY_SECONDS = 7 * 86400
_SYSTEM = f"{sys.platform.title()}_{platform.machine().replace('aarch64', 'arm64')}"
CRANE = Program(
    name="crane",
    packages=["crane"],
    releases="https://github.com/google/go-containerregistry/releases/download",
    archive=f"{DOWNLOADED}/go-containerregistry_{_SYSTEM}.tar.gz",
    checksums=f"{DOWNLOADED}/checksums.txt",
    failure=f"{_ABSENT} It could not be downloaded",
    remedy="Put crane on PATH, install micromamba, or name a mirror of its releases in TRAINUP_CRANE_RELEASES.",
)


def find_or_fetch(say: Callable[[str], None] = lambda _: None, *, insist: bool = True) -> Path:
    """Without `insist`, a failure stands for a week: in a closed network each attempt takes minutes."""
    if found := CRANE.find():
        return found
    failed = cache_folder() / "crane.failed"
    if not insist and os.path.exists(failed) and time.time() - failed.stat().st_mtime < _RETRY_SECONDS:
        raise refusal("", _ABSENT, CRANE.remedy)
    try:
        return CRANE.fetch(say, conda_seconds=300 if insist else 60, silence=20)
    except Refusal:
        with suppress(OSError):
            failed.touch()
        raise


class RegistryError(Refusal):
    def __init__(self, what: str, said: str, remedy: str | None = None) -> None:
        self.fault: Fault = next((fault for fault, sign in _FAULTS if not remedy and re.search(sign, said)), "other")
        self.said = said
        """crane's own words."""
        self.remedy = remedy or _REMEDIES[self.fault]
        super().__init__([Problem("", f"{what}: {said}", self.remedy)])


@dataclass(frozen=True)
class Crane:
    """Its methods raise RegistryError, and may be called from several threads."""

    access: Access = field(default_factory=Access)
    program: Path = field(default_factory=find_or_fetch)

    def digest(self, image: str, timeout: float = LOOK_SECONDS) -> str | None:
        """Of the whole index where there are several platforms. None if the registry says that it has no such image."""
        try:
            return self.run(["digest", _plain(image)], [image], timeout=timeout).strip()
        except RegistryError as error:
            if error.fault == "missing":
                return None
            raise

    def pull(self, image: str, platform: str, file: Path) -> None:
        """As `docker save` writes it."""
        self.run(["pull", f"--platform={platform}", image, file], [image])

    def copy(self, source: str, destination: str, progress: Progress = None) -> None:
        """With all platforms and the same digest. Layers that the destination has are not sent again."""
        if len({parse(image).registry in self.access.insecure for image in (source, destination)}) == 1:
            self.run(["copy", _plain(source), _plain(destination)], [source, destination], progress=progress)
            return
        # --insecure holds for a whole command, and would expose the login for the registry that has TLS.
        with scratch(cache_folder()) as layout:
            self.run(["pull", "--format=oci", _plain(source), layout], [source], progress=progress)
            self.run(["push", layout, _plain(destination)], [destination], progress=progress)

    def run(self, words: Sequence[str | Path], images: Sequence[str], progress: Progress = None, **options: Any) -> str:
        """Any of crane's commands that concerns these images. `progress` gets each line of its log."""
        registries = {parse(image).registry for image in images}
        flags = ["--insecure"] if registries and registries <= self.access.insecure else []
        failure = f"crane {words[0]} {' '.join(images)} failed"
        tell = progress and (lambda line: progress(self._readable(line)))
        with self.access.environment(registries) as variables:
            try:
                done = programs.run(self.program, *words, *flags, env=variables, progress=tell, **options)
            except subprocess.TimeoutExpired:
                raise RegistryError(failure, f"no answer in {options['timeout']:g} s") from None
            except OSError as error:
                raise refusal("", f"{self.program} does not run: {error.strerror}.", CRANE.remedy) from None
        if done.returncode:
            said = self._readable(done.stderr).rpartition("Error: ")[2].strip()
            raise RegistryError(failure, said or f"it ended with status {done.returncode}")
        return done.stdout

    def _readable(self, log: str) -> str:
        return self.access.masked(_STAMP.sub("", log))


def _plain(image: str) -> str:
    """As Docker reads it, where crane would read it otherwise."""
    return str(parse(image))
