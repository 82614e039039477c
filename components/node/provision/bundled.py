"""Packages and wheels that come from a bundle, over SSH. They lie on the host only until they are installed."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from . import environments, files, packages, parts, system
from .system import HostError, Json


def _system() -> str:
    """Like debian-12/amd64."""
    release = system.os_release()
    architecture = system.attempt(["dpkg", "--print-architecture"]).output.strip() or os.uname().machine
    return f"{release.get('ID', 'linux')}-{release.get('VERSION_ID', '')}/{architecture}"


def needs(message: Json) -> Json:
    """What the part, if one is given, would have to install."""
    part = message.get("part")
    names = parts.module_of(part["kind"]).to_install(part["request"]) if part else []
    return {"system": _system(), "packages": names}


def _receive(folder: Path, listing: list[tuple[str, str, int]]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    system.make_folders(folder, 0o700)
    needed, free = sum(size for _, _, size in listing), shutil.disk_usage(folder).free
    if needed > free:
        message = f"The bundle's files take {needed >> 20} MiB, and {folder} has {free >> 20} MiB free."
        raise HostError(message, "Make room, or set workDir to another disk.")
    for name, digest, size in listing:
        files.store_input(folder / name, digest, size, 0o644)


def receive_packages(message: Json) -> Json:
    """The files follow on standard input. The part's `apply` finds them, and removes them."""
    folder = packages.bundled_folder(message["folder"], message["name"])
    try:
        _receive(folder, message["files"])
    except BaseException:
        packages.remove_bundled(folder)
        raise
    return {}


def environment(message: Json) -> Json:
    """The Python of the virtualenv that has just those wheels. Unless they follow on standard input, it may be none."""
    folder = packages.bundled_folder(message["folder"], f"wheels-{os.getpid()}")
    try:
        if message["follow"]:
            _receive(folder, message["files"])
        cache = environments.cache_of(message)
        return {"python": environments.of_wheels(cache, message["files"], folder if message["follow"] else None)}
    finally:
        packages.remove_bundled(folder)
