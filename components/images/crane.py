"""Talks to registries through crane. Logins reach it in a private file, never in its arguments."""

import re
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ..spec.problems import Problem, Refusal, refusal
from . import crane_program, scratch
from .access import Access
from .references import parse

LOOK_SECONDS = 20.0
Fault = Literal["missing", "denied", "untrusted", "unreachable", "other"]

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
_STAMP = re.compile(r"^\d{4}/\d\d/\d\d \d\d:\d\d:\d\d ")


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
    program: Path = field(default_factory=crane_program.find_or_fetch)

    def digest(self, image: str, timeout: float = LOOK_SECONDS) -> str | None:
        """Of the whole index where there are several platforms. None if the registry says that it has no such image."""
        try:
            return self.run(["digest", _plain(image)], [image], timeout=timeout).strip()
        except RegistryError as error:
            if error.fault == "missing":
                return None
            raise

    def exists(self, image: str, timeout: float = LOOK_SECONDS) -> bool:
        return self.digest(image, timeout) is not None

    def copy(self, source: str, destination: str, progress: Callable[[str], None] | None = None) -> None:
        """With all platforms and the same digest. Layers that the destination has are not sent again."""
        if len({parse(image).registry in self.access.insecure for image in (source, destination)}) == 1:
            self.run(["copy", _plain(source), _plain(destination)], [source, destination], progress=progress)
            return
        # --insecure holds for a whole command, and would expose the login for the registry that has TLS.
        with scratch.folder() as layout:
            self.run(["pull", "--format=oci", _plain(source), layout], [source], progress=progress)
            self.run(["push", layout, _plain(destination)], [destination], progress=progress)

    def run(
        self,
        words: Sequence[str | Path],
        images: Sequence[str],
        *,
        timeout: float | None = None,
        progress: Callable[[str], None] | None = None,
    ) -> str:
        """Any of crane's commands that concerns these images. `progress` gets each line of its log."""
        registries = {parse(image).registry for image in images}
        flags = ["--insecure"] if registries and registries <= self.access.insecure else []
        with self.access.environment(registries) as variables:
            code, output, log = self._call([*words, *flags], variables, timeout, progress)
        if code:
            said = log.rpartition("Error: ")[2].strip() or f"it ended with status {code}"
            raise RegistryError(f"crane {words[0]} {' '.join(images)} failed", self.access.masked(said))
        return output

    def _call(
        self,
        words: Sequence[str | Path],
        variables: dict[str, str],
        timeout: float | None,
        progress: Callable[[str], None] | None,
    ) -> tuple[int, str, str]:
        lines, late = [], threading.Event()
        with tempfile.TemporaryFile() as output:
            try:
                process = subprocess.Popen(
                    [self.program, *words],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.PIPE,
                    env=variables,
                )
            except OSError as error:
                raise refusal("", f"{self.program} does not run: {error.strerror}.", crane_program.REMEDY) from None

            def give_up() -> None:
                late.set()
                process.kill()

            timer = threading.Timer(timeout or 0, give_up)
            with process:
                try:
                    if timeout:
                        timer.start()
                    for line in process.stderr or ():
                        lines.append(_STAMP.sub("", line.decode(errors="replace").rstrip()))
                        if progress:
                            progress(self.access.masked(lines[-1]))
                    code = process.wait()
                finally:
                    timer.cancel()
                    process.kill()
            output.seek(0)
            log = f"no answer in {timeout:g} s" if late.is_set() else "\n".join(lines)
            return code, output.read().decode(errors="replace"), log


def _plain(image: str) -> str:
    """As Docker reads it, where crane would read it otherwise."""
    return str(parse(image))
