"""What `trainup doctor` wants to know of a machine, beyond its facts. It only looks, and it also runs on a Mac."""

from __future__ import annotations

import os
import re
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Callable

from .. import nvidia_smi, system
from ..errors import LaunchError
from ..protocol import Json
from ..system import HostError
from . import docker, images, installation, privilege

_TIMEOUT = 15
# Each runs in a process of its own: a sick driver can hang or crash its caller.
_STARTS_CUDA = "import ctypes; print(ctypes.CDLL('libcuda.so.1').cuInit(0))"
_FINDS_TORCH = "import importlib.metadata as m; print(m.version('torch'))"


def gpus() -> Json:
    found: Json = {"cards": nvidia_smi.cards(), "names": [], "driver": None, "complaint": None, "cuda": None}
    try:
        present = nvidia_smi.gpus()
    except LaunchError as error:
        return {**found, "complaint": [error.message, error.remedy]}
    if not present:
        return found
    started = system.attempt([sys.executable, "-I", "-c", _STARTS_CUDA], timeout=2 * _TIMEOUT)
    # The code that cuInit gave, or else why it gave none.
    cuda = int(started.output) if started.ok else (started.last_words.splitlines() or ["It crashed."])[-1]
    return {**found, "names": [gpu.name for gpu in present], "driver": present[0].driver, "cuda": cuda}


def torch_of(python: str) -> Json:
    found = system.which(os.path.expanduser(python))
    answer = system.attempt([found, "-c", _FINDS_TORCH], timeout=_TIMEOUT) if found else None
    return {"found": bool(found), "version": answer.output.strip() if answer and answer.ok else None}


def room(folder: str | Path) -> Json:
    """On the disk where the folder is, or would be made."""
    nearest = next(each for each in (Path(folder), *Path(folder).parents) if os.path.exists(each))
    writable = nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)
    return {"path": str(folder), "free": shutil.disk_usage(nearest).free, "writable": writable}


def _docker(message: Json) -> Json:
    found: Json = {"installed": bool(system.which("dockerd")), "version": None, "complaint": None, "images": []}
    found["toolkit"] = bool(system.which("nvidia-container-runtime-hook"))
    if not os.path.exists(docker.SOCKET) or not system.which("docker"):
        return found
    try:
        client = images.Client(message)
    except HostError as error:
        return {**found, "complaint": [error.message, error.remedy]}
    answer = client.attempt(*docker.INFO, timeout=_TIMEOUT)
    if answer.status == system.TIMED_OUT:
        return {**found, "complaint": [f"Docker does not answer in {_TIMEOUT} s.", "See `journalctl -u docker`."]}
    if not (about := docker.parse_info(answer)):
        return found
    return {
        **found,
        "version": about["ServerVersion"],
        "room": room(about["DockerRootDir"]),
        "swarm": about["Swarm"]["LocalNodeState"],
        "manages": about["Swarm"]["ControlAvailable"],
        "indirect": bool(about.get("HttpsProxy") or (about.get("RegistryConfig") or {}).get("Mirrors")),
        "images": [name for name in message["images"] if client.attempt("image", "inspect", "--", name).ok],
    }


def _port_owners(message: Json) -> dict[str, str] | None:
    """The program on each port that is open, such as `tcp/445`. Only root is told those of other users."""
    words, first = ([], "") if privilege.obstacle(message) else privilege.prefix(message, "Listing ports")
    listing = system.attempt([*words, "ss", "-Hlntup"], first, timeout=_TIMEOUT)
    if not listing.ok:
        return None
    owners = {}
    for line in listing.output.splitlines():
        fields, program = line.split(), re.search(r'\(\("([^"]+)"', line)
        owners[f"{fields[0]}/{fields[4].rpartition(':')[2]}"] = program[1] if program else ""
    return owners


def examine(message: Json) -> Json:
    no_root = privilege.obstacle(message)
    looks: dict[str, Callable[[], object]] = {
        "gpus": gpus,
        "docker": lambda: _docker(message) if message["docker"] else None,
        "torch": lambda: message["python"] and torch_of(message["python"]),
        "portOwners": lambda: _port_owners(message),
        "room": lambda: room(installation.work_dir(message)),
        "shm": lambda: room("/dev/shm")["free"],
    }
    with ThreadPoolExecutor(len(looks)) as pool:
        found = dict(zip(looks, pool.map(lambda look: look(), looks.values())))
    return {**found, "noRoot": no_root}


def clock(message: Json) -> Json:
    return {"now": time.time()}
