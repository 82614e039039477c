"""Installs a program that trainup drives into its cache: from conda-forge, or from its makers' releases."""

import hashlib
import shutil
import subprocess
import tarfile
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path
from typing import BinaryIO

from .spec.problems import refusal


def conda_commands(prefix: Path, *packages: str) -> Iterator[list[str]]:
    """A command that installs the packages for each package manager on PATH."""
    for manager in filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))):
        create = [manager, "create", "--yes", "--quiet", "--prefix", str(prefix)]
        yield [*create, "--override-channels", "-c", "conda-forge", *packages]


def runs(*command: str | Path, timeout: float = 60) -> bool:
    try:
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout).returncode == 0
    except (OSError, subprocess.SubprocessError):
        return False


def download(release: str, name: str, checksums: str, folder: Path, remedy: str, timeout: float = 60) -> None:
    """Unpack the archive `name` into `folder`, if it matches the release's file `checksums`. May raise OSError."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch, open(Path(scratch, name), "w+b") as file:
        with _opened(f"{release}/{checksums}", timeout) as answer:
            published = [line.split() for line in answer.read().decode(errors="replace").splitlines()]
        with _opened(f"{release}/{name}", timeout) as answer:
            shutil.copyfileobj(answer, file)
        file.seek(0)
        if [hashlib.file_digest(file, "sha256").hexdigest(), name] not in published:
            raise refusal("", f"{name} does not match its published checksum.", remedy)
        file.seek(0)
        with tarfile.open(fileobj=file) as archive:
            _unpack(archive, Path(scratch, "programs"))
        shutil.rmtree(folder, ignore_errors=True)
        Path(scratch, "programs").rename(folder)


@contextmanager
def _opened(url: str, timeout: float) -> Iterator[BinaryIO]:
    """urllib has other errors than OSError for an address with no scheme, and for an answer that breaks off."""
    try:
        with urllib.request.urlopen(url, timeout=timeout) as answer:
            yield answer
    except (ValueError, HTTPException) as error:
        raise OSError(str(error)) from None


def _unpack(archive: tarfile.TarFile, folder: Path) -> None:
    folder.mkdir()
    for member in archive:
        if member.isfile() and (content := archive.extractfile(member)):
            program = folder / Path(member.name).name
            with program.open("wb") as file:
                shutil.copyfileobj(content, file)
            program.chmod(0o755)
