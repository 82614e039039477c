"""Finds crane, or installs it into trainup's cache."""

import fcntl
import os
import platform
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .. import programs
from ..cache import cache_folder
from ..spec.problems import Refusal, refusal

DOWNLOADED = "v0.21.6"
RELEASES = "https://github.com/google/go-containerregistry/releases/download"
REMEDY = "Put crane on PATH, install micromamba, or name a mirror of its releases in TRAINUP_CRANE_RELEASES."
_ABSENT = "crane, which talks to registries, is not installed."
_RETRY_SECONDS = 7 * 86400


def find() -> Path | None:
    folders = [*os.get_exec_path(), cache_folder() / "crane-conda" / "bin", cache_folder() / "crane"]
    found = shutil.which("crane", path=os.pathsep.join(map(str, folders)))
    return Path(found).absolute() if found else None


def find_or_fetch(say: Callable[[str], None] = lambda _: None, *, insist: bool = True) -> Path:
    """Without `insist`, a failure stands for a week: in a closed network each attempt takes minutes."""
    if found := find():
        return found
    failed = cache_folder() / "crane.failed"
    if not insist and os.path.exists(failed) and time.time() - failed.stat().st_mtime < _RETRY_SECONDS:
        raise refusal("", _ABSENT, REMEDY)
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        say(f"Installing crane into {cache_folder()}")
        with open(cache_folder() / "crane.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return find() or _fetch(300 if insist else 60)
    except (OSError, Refusal) as error:
        with suppress(OSError):
            failed.touch()
        why = error.problems[0].message if isinstance(error, Refusal) else f"{error}."
        raise refusal("", f"{_ABSENT} It could not be downloaded: {why}", REMEDY) from None


def _fetch(seconds: float) -> Path:
    conda, folder = cache_folder() / "crane-conda", cache_folder() / "crane"
    if command := next(programs.conda_commands(conda, "crane"), None):
        if programs.runs(*command, timeout=seconds) and programs.runs(conda / "bin" / "crane", "version"):
            return conda / "bin" / "crane"
        shutil.rmtree(conda, ignore_errors=True)
    name = f"go-containerregistry_{sys.platform.title()}_{platform.machine().replace('aarch64', 'arm64')}.tar.gz"
    release = f"{(os.environ.get('TRAINUP_CRANE_RELEASES') or RELEASES).rstrip('/')}/{DOWNLOADED}"
    programs.download(release, name, "checksums.txt", folder, REMEDY, timeout=20)
    return folder / "crane"
