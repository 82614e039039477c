"""The files that an execution keeps on one machine."""

from __future__ import annotations

import fcntl
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Dict

from .errors import DamagedError, LaunchError

Json = Dict[str, Any]

FORMAT = 1
ENDED = ("succeeded", "failed", "stopped")


def read(path: Path, *needed: str) -> Json:
    """Empty if there is no such file. Its copy, if it has one, stands in for a file that is damaged or gone."""
    is_damaged = False
    for file in (path, path.with_suffix(".copy")):
        try:
            stored: Json = json.loads(file.read_bytes())
            if stored["format"] > FORMAT:
                raise LaunchError(f"{file} was written by a newer trainup.", "Upgrade trainup.")
            if all(key in stored for key in needed):
                return stored
            is_damaged = True
        except FileNotFoundError:
            pass
        except (OSError, ValueError, KeyError, TypeError):
            is_damaged = True
    if is_damaged:
        raise DamagedError(f"{path} is damaged.")
    return {}


def write(path: Path, content: Json, draft: Path | None = None) -> None:
    """Readers, and a machine that lost power, find the old content or the new.

    A `draft` is written over in place, which takes no further room on the disk.
    """
    draft, mode = (draft, "r+") if draft else (path.with_suffix(".new"), "w")
    with draft.open(mode) as file:
        size = file.write(json.dumps({**content, "format": FORMAT}))
        file.flush()
        if os.fstat(file.fileno()).st_size > size:
            file.truncate(size)
        os.fsync(file.fileno())
    draft.replace(path)


def write_twice(path: Path, content: Json, draft: Path | None = None) -> None:
    """For what nobody will write again."""
    write(path, content, draft)
    with suppress(OSError):
        write(path.with_suffix(".copy"), content)


def numbers_in(folder: Path) -> list[int]:
    return sorted(int(path.name) for path in folder.glob("*") if re.fullmatch("[1-9][0-9]*", path.name))


def job_folder(root: str, job: str) -> Path:
    if job in ("", ".", "..") or "/" in job or "\0" in job:
        raise LaunchError(f"{job!r} cannot name a job.", "Use letters, digits and hyphens.")
    return Path(os.path.abspath(root), "runs", job)


class _File:
    """Of an execution, wherever its folder is now."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, execution: Execution, _: object) -> Path:
        return execution.folder / self._name


class Execution:
    record = _File("record.json")
    closed = _File("closed")
    stop = _File("stop")
    lock = _File("alive.lock")
    logs = _File("logs")
    nodes = _File("nodes")
    scratch = _File("scratch")
    archive = _File("scratch/code.tar.gz")

    def __init__(self, folder: Path) -> None:
        self._folder, self._is_followed = folder, False

    @property
    def folder(self) -> Path:
        if self._is_followed:
            with suppress(OSError):
                self._folder = Path.cwd()
        return self._folder

    @property
    def root(self) -> Path:
        return self.folder.parent.parent.parent

    def follow(self) -> None:
        """From now on this process finds the folder even if it is moved."""
        os.chdir(self._folder)
        self._is_followed = True

    def exists(self) -> bool:
        """A folder with no sign of a launcher is a start that was cut short."""
        return self.record.exists() or self.record.with_suffix(".copy").exists() or any(self.nodes.glob("*.json"))

    def read(self) -> Json:
        """The record, with its paths as they are after any move or copy of the work folder. Raises DamagedError."""
        record = read(self.record, "job", "runId", "ranks", "output", "tag", "stopGrace")
        if not record:
            raise DamagedError(f"{self.record} is gone.")
        root, output = self.root, Path(record["output"])
        if "cwd" in record:
            then = Path(record["root"])
            is_copy = then != root and self.lock.exists() and self.lock.stat().st_ino != record["inode"]
        else:
            # Its job worked in the snapshot, and only its output tells where the work folder was.
            then = output.parents[2] if output.match(f"{root.name}/outputs/*/*") else root
            original = then / self.folder.relative_to(root)
            record["cwd"], is_copy = str(original / "code"), original.exists() and not original.samefile(self.folder)
        for key in ("output", "cwd"):
            with suppress(ValueError):
                record[key] = str(root / Path(record[key]).relative_to(then))
        return {**record, "copiedFrom": str(then) if is_copy else None}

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
    """Oldest first."""
    found = [Execution(job / str(number)) for number in numbers_in(job)]
    return [execution for execution in found if execution.exists()]
