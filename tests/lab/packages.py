"""Installs what a lab needs from Debian and conda-forge. Safe to call again, and concurrently."""

import os
import shutil
import subprocess
from pathlib import Path

from . import LabError, LabUnavailable
from .cache import cached, locked, say


def run(argv, **options) -> str:
    """Run a program and return its output; a failure carries everything that it printed."""
    argv = [str(word) for word in argv]
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run(argv, capture_output=True, text=True, check=False, **options)
    if done.returncode:
        raise LabError(f"{argv} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def _missing(names):
    listing = run(["dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\n"])
    return [name for name in names if f"{name} installed" not in listing.splitlines()]


def apt(*names: str) -> None:
    """Install those of the Debian packages that are missing."""
    if not shutil.which("apt-get"):
        raise LabUnavailable("the lab needs Debian or Ubuntu")
    if not _missing(names):
        return
    with locked("apt"):
        if missing := _missing(names):
            say(f"installing {' '.join(missing)}")
            apt_update()
            apt_get("install", "--no-install-recommends", *missing)


def apt_update() -> None:
    # One unreachable third-party source fails the update, yet the lists we need do arrive.
    subprocess.run(["apt-get", "update", "-qq"], capture_output=True, check=False)


def apt_get(*words, **options) -> str:
    env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    return run(["apt-get", "-qy", "-o", "DPkg::Lock::Timeout=300", *words], env=env, **options)


def conda(name: str, *specs: str) -> Path:
    """Return the prefix of a conda-forge environment that holds these packages."""

    def create(prefix):
        program = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        if not program:
            raise LabUnavailable("the lab needs micromamba, mamba or conda on PATH")
        channel = ["--override-channels", "-c", "conda-forge"]
        run([program, "create", "-y", "-q", "-p", prefix, *channel, *specs])

    return cached(f"conda/{name}", create, " ".join(specs))


def torch_env() -> Path:
    """The prefix of a Python with torch for CPUs. It works only at this very path."""
    return conda("torch", "python=3.11", "pytorch=*=cpu_generic*", "numpy")


def tools() -> Path:
    """The folder that holds crane and rclone."""
    return conda("tools", "crane", "rclone") / "bin"
