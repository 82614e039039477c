"""The files that an execution keeps on one machine."""

from __future__ import annotations

import fcntl
import json
import os
import re
from pathlib import Path
from typing import Any, BinaryIO, Dict

from .errors import LaunchError

Json = Dict[str, Any]

FORMAT = 1
ENDED = ("succeeded", "failed", "stopped")


def read(path: Path) -> Json:
    """Empty if there is no such file."""
    try:
        stored: Json = json.loads(path.read_bytes())
        known = stored["format"] <= FORMAT
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError):
        raise LaunchError(
            f"{path} is damaged.", "Delete that file. The run's logs and outputs are not in it."
        ) from None
    if not known:
        raise LaunchError(f"{path} was written by a newer trainup.", "Upgrade trainup.")
    return stored


def write(path: Path, content: Json) -> None:
    """Readers, and a machine that lost power, find the old content or the new."""
    draft = path.with_suffix(".new")
    with draft.open("w") as file:
        json.dump({**content, "format": FORMAT}, file)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def numbers_in(folder: Path) -> list[int]:
    return sorted(int(path.name) for path in folder.glob("*") if re.fullmatch("[1-9][0-9]*", path.name))


def job_folder(root: str, job: str) -> Path:
    if job in ("", ".", "..") or "/" in job or "\0" in job:
        raise LaunchError(f"{job!r} cannot name a job.", "Use letters, digits and hyphens.")
    return Path(os.path.abspath(root), "runs", job)


class Execution:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.record = folder / "record.json"
        self.closed = folder / "closed"
        self.stop = folder / "stop"
        self.lock = folder / "alive.lock"
        self.code = folder / "code"
        self.logs = folder / "logs"
        self.nodes = folder / "nodes"
        self.scratch = folder / "scratch"

    def log(self, rank: int) -> Path:
        return self.logs / f"node-{rank}.log"

    def node(self, rank: int) -> Path:
        return self.nodes / f"{rank}.json"

    def hold(self) -> BinaryIO:
        """The execution is alive until every copy of the returned file is closed."""
        lock = self.lock.open("wb")
        fcntl.flock(lock, fcntl.LOCK_EX)
        return lock

    def is_alive(self) -> bool:
        """The kernel drops the lock with the last of the launcher's processes, however they end."""
        try:
            with self.lock.open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False


def executions(job: Path) -> list[Execution]:
    """Oldest first. A folder without a record is a start that was cut short."""
    found = [Execution(job / str(number)) for number in numbers_in(job)]
    return [execution for execution in found if execution.record.exists()]
