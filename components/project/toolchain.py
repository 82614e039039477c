"""Finds or fetches the Pulumi CLI, and gives a virtualenv the `pulumi` command that runs it."""

import os
import platform
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from .. import programs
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
    for command in programs.conda_commands(conda.parent, "pulumi-core", "pulumi-sdk-python"):
        print(f"Installing the Pulumi CLI from conda-forge into {conda.parent}", flush=True)
        subprocess.run(command)
        if _is_usable(conda / "pulumi"):
            return conda / "pulumi"
    _download(os.environ.get("TRAINUP_PULUMI_RELEASES") or RELEASES, download)
    return download / "pulumi"


def of_wrapper() -> Path | None:
    """The Pulumi CLI that this virtualenv's `pulumi` runs."""
    with suppress(OSError, ValueError, IndexError):
        mark, command = Path(sys.prefix, "bin", "pulumi").read_text().splitlines()[1:3]
        if mark == WRAPPER_MARK and _is_usable(pulumi := Path(shlex.split(command)[-2])):
            return pulumi
    return None


def search_path(project: Path) -> str:
    """Where a command finds the project's `pulumi`, even if its virtualenv is not activated."""
    return os.pathsep.join(map(str, [project / ".venv" / "bin", Path(sys.executable).parent, *os.get_exec_path()]))


def first_commands(project: Path, stack: str) -> str:
    """What brings up a project that has just been set up, indented."""
    commands = [
        f"cd {shlex.quote(str(project))}",
        "source .venv/bin/activate",
        f"pulumi stack select {stack} --create --secrets-provider passphrase",
        "pulumi up --yes",
    ]
    return "\n".join(f"    {command}" for command in commands)


def write_wrapper(venv: Path, pulumi: Path) -> None:
    write_command(venv, "pulumi", "trainup.project.wrapper", str(pulumi), mark=WRAPPER_MARK)


def write_command(venv: Path, name: str, module: str, *arguments: str, mark: str = "") -> None:
    """A command of the virtualenv that runs a module. A `#!` line could not name a Python with a space in its path."""
    command = shlex.join([str(venv.absolute() / "bin" / "python"), "-P", "-m", module, *arguments])
    (path := venv / "bin" / name).unlink(missing_ok=True)
    path.write_text("".join(f"{line}\n" for line in ("#!/bin/sh", mark, f'exec {command} "$@"') if line))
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
    try:
        programs.download(release, name, f"pulumi-{DOWNLOADED}-checksums.txt", folder, remedy)
    except OSError as error:
        raise refusal("", f"The Pulumi CLI could not be downloaded: {error}.", remedy) from None


if __name__ == "__main__":
    try:
        write_wrapper(Path(sys.prefix), find_or_fetch())
    except Refusal as refused:
        sys.exit(str(refused))
