"""Runs other programs, installs those that trainup drives, and packs those that it sends elsewhere."""

import hashlib
import io
import os
import re
import shutil
import subprocess
import tarfile
import urllib.request
import zipfile
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from http.client import HTTPException
from pathlib import Path
from typing import Any

from .folders import cache_folder, locked, scratch
from .spec.problems import refusal


def run(
    *argv: str | Path, progress: Callable[[str], None] | None = None, **options: Any
) -> subprocess.CompletedProcess[str]:
    """`progress` gets each line of both streams as it comes, and the result then has their last lines in either."""
    options |= {"stdin": subprocess.DEVNULL, "text": True, "errors": "replace"}
    if not progress:
        return subprocess.run(argv, capture_output=True, **options)
    last: deque[str] = deque(maxlen=200)
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options) as process:
        try:
            for line in process.stdout or ():
                last.append(line)
                progress(line.rstrip())
        except BaseException:
            process.terminate()
            raise
    return subprocess.CompletedProcess(argv, process.returncode, "".join(last), "".join(last))


def output_of(argv: Sequence[str | Path], failure: str, remedy: str, **options: Any) -> str:
    """If the program fails, the refusal has its last lines. Logins in the addresses that it prints are masked."""
    if (done := run(*argv, **options)).returncode:
        lines = [line for line in f"{done.stdout}\n{done.stderr}".splitlines() if line.strip()]
        said = re.sub(r"//[^/\s]*@", "//[secret]@", "".join(f"\n    {line[:400]}" for line in lines[-8:]))
        if "No space left" in said:
            remedy = "The disk is full. Make room, or name a place on another disk."
        raise refusal("", f"{failure}:{said or f' it ended with status {done.returncode}.'}", remedy)
    return done.stdout


def zipped(files: Mapping[str, bytes], main: str) -> bytes:
    """A program that Python can run. The same files give the same bytes."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packed:
        for name, content in sorted({**files, "__main__.py": main.encode()}.items()):
            packed.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return archive.getvalue()


@cache
def node_program(main: str, *patterns: str) -> bytes:
    """Those files of node/, as the package trainup_node."""
    top = Path(__file__).with_name("node")
    paths = (path for pattern in patterns for path in top.glob(pattern))
    return zipped({f"trainup_node/{path.relative_to(top).as_posix()}": path.read_bytes() for path in paths}, main)


@dataclass(frozen=True)
class Program:
    """One that comes from conda-forge, or else from its makers' releases."""

    name: str
    packages: Sequence[str]
    releases: str
    """The variable TRAINUP_<NAME>_RELEASES may name a mirror of them."""
    archive: str
    """Its path in the releases, as is that of `checksums`."""
    checksums: str
    failure: str
    remedy: str
    is_usable: Callable[[Path], object] = shutil.which

    def find(self, *other_folders: Path) -> Path | None:
        folders = [*map(Path, os.get_exec_path()), *other_folders, self._conda / "bin", cache_folder() / self.name]
        return next((path for each in folders if self.is_usable(path := each.absolute() / self.name)), None)

    def fetch(self, say: Callable[[str], None], conda_seconds: float | None = None, silence: float = 60) -> Path:
        say(f"Installing {self.name} into {cache_folder()}")
        try:
            cache_folder().mkdir(parents=True, exist_ok=True)
            with locked(cache_folder().resolve(), wait=True):
                return self.find() or self._from_conda(say, conda_seconds) or self._from_release(silence)
        # urllib has other errors than OSError for an address with no scheme, and for an answer that breaks off.
        except (OSError, ValueError, HTTPException) as error:
            raise refusal("", f"{self.failure}: {error}.", self.remedy) from None

    @property
    def _conda(self) -> Path:
        return cache_folder() / f"{self.name}-conda"

    def _from_conda(self, say: Callable[[str], None], seconds: float | None) -> Path | None:
        create = ["create", "--yes", "--quiet", f"--prefix={self._conda}", "--override-channels", "-c", "conda-forge"]
        with suppress(OSError, subprocess.TimeoutExpired):
            for manager in filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))):
                if (done := run(manager, *create, *self.packages, timeout=seconds)).returncode:
                    say(f"{manager} could not install it: {done.stderr.strip()[-400:]}")
                elif (found := self.find()) and not run(found, "--help", timeout=60).returncode:
                    return found
        shutil.rmtree(self._conda, ignore_errors=True)
        return None

    def _from_release(self, silence: float) -> Path:
        releases = (os.environ.get(f"TRAINUP_{self.name.upper()}_RELEASES") or self.releases).rstrip("/")
        folder, name = cache_folder() / self.name, Path(self.archive).name
        with scratch(folder.parent) as work, (work / name).open("w+b") as file:
            with urllib.request.urlopen(f"{releases}/{self.checksums}", timeout=silence) as answer:
                published = [line.split() for line in answer.read().decode(errors="replace").splitlines()]
            with urllib.request.urlopen(f"{releases}/{self.archive}", timeout=silence) as answer:
                shutil.copyfileobj(answer, file)
            file.seek(0)
            if [hashlib.file_digest(file, "sha256").hexdigest(), name] not in published:
                raise OSError(f"{name} does not match its published checksum")
            (unpacked := work / "programs").mkdir()
            with tarfile.open(work / name) as archive:
                for member in archive:
                    if member.isfile() and (content := archive.extractfile(member)):
                        with (program := unpacked / Path(member.name).name).open("wb") as copy:
                            shutil.copyfileobj(content, copy)
                        program.chmod(0o755)
            shutil.rmtree(folder, ignore_errors=True)
            return unpacked.rename(folder) / self.name
