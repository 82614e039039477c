"""Finds or fetches the Pulumi CLI, and gives a virtualenv the `pulumi` command that runs it."""

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
import urllib.request
from contextlib import suppress
from pathlib import Path

from ..cache import cache_folder
from ..spec.problems import Refusal, refusal

OLDEST = (3, 125)
DOWNLOADED = "3.272.0"
RELEASES = "https://github.com/pulumi/pulumi/releases/download"
WRAPPER_MARK = "# Runs Pulumi with trainup's defaults."


def find_or_fetch() -> Path:
    conda, download = cache_folder() / "pulumi-conda" / "bin", cache_folder() / "pulumi"
    for folder in (*map(Path, os.get_exec_path()), Path.home() / ".pulumi" / "bin", conda, download):
        if _is_usable(candidate := Path(folder, "pulumi")):
            return candidate.absolute()
    for manager in filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))):
        print(f"Installing the Pulumi CLI from conda-forge into {conda.parent}", flush=True)
        create = [manager, "create", "--yes", "--quiet", "--prefix", str(conda.parent)]
        subprocess.run([*create, "--override-channels", "-c", "conda-forge", "pulumi-core", "pulumi-sdk-python"])
        if _is_usable(conda / "pulumi"):
            return conda / "pulumi"
    _download(os.environ.get("TRAINUP_PULUMI_RELEASES") or RELEASES, download)
    return download / "pulumi"


def write_wrapper(venv: Path, pulumi: Path) -> None:
    command = shlex.join([str(venv.absolute() / "bin" / "python"), "-P", "-m", "trainup.project.wrapper", str(pulumi)])
    write_script(venv / "bin" / "pulumi", f'{WRAPPER_MARK}\nexec {command} "$@"')


def write_script(path: Path, body: str) -> None:
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def _is_usable(program: Path) -> bool:
    with suppress(OSError, subprocess.SubprocessError):
        with program.open("rb") as file:
            if WRAPPER_MARK.encode() in file.read(200):
                return False
        quiet = {**os.environ, "PULUMI_SKIP_UPDATE_CHECK": "true"}
        said = subprocess.run([program, "version"], capture_output=True, text=True, timeout=60, env=quiet).stdout
        if found := re.search(r"(\d+)\.(\d+)\.", said):
            return (int(found[1]), int(found[2])) >= OLDEST
    return False


def _download(releases: str, folder: Path) -> None:
    machine = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    name = f"pulumi-v{DOWNLOADED}-{sys.platform}-{machine}.tar.gz"
    release = f"{releases.rstrip('/')}/v{DOWNLOADED}"
    remedy = "Put Pulumi 3.125 or newer on PATH, install micromamba, or name a mirror in TRAINUP_PULUMI_RELEASES."
    print(f"Downloading {name} into {folder}", flush=True)
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch, open(Path(scratch, name), "w+b") as file:
            with urllib.request.urlopen(f"{release}/pulumi-{DOWNLOADED}-checksums.txt", timeout=60) as answer:
                checksums = [line.split() for line in answer.read().decode(errors="replace").splitlines()]
            with urllib.request.urlopen(f"{release}/{name}", timeout=60) as answer:
                shutil.copyfileobj(answer, file)
            file.seek(0)
            if [hashlib.file_digest(file, "sha256").hexdigest(), name] not in checksums:
                raise refusal("", f"{name} does not match its published checksum.", remedy)
            file.seek(0)
            with tarfile.open(fileobj=file) as archive:
                _unpack_programs(archive, Path(scratch, "pulumi"))
            shutil.rmtree(folder, ignore_errors=True)
            Path(scratch, "pulumi").rename(folder)
    except OSError as error:
        raise refusal("", f"The Pulumi CLI could not be downloaded: {error}.", remedy) from None


def _unpack_programs(archive: tarfile.TarFile, folder: Path) -> None:
    folder.mkdir()
    for member in archive:
        if member.isfile() and (content := archive.extractfile(member)):
            program = folder / Path(member.name).name
            with program.open("wb") as file:
                shutil.copyfileobj(content, file)
            program.chmod(0o755)


if __name__ == "__main__":
    try:
        write_wrapper(Path(sys.prefix), find_or_fetch())
    except Refusal as refused:
        sys.exit(str(refused))
