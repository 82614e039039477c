"""Finds crane, or installs it into trainup's cache."""

import os
import platform
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..cache import cache_folder
from ..programs import Program
from ..spec.problems import Refusal, refusal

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
