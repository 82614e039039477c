"""Which GPUs a machine has, and who holds them: one locked file per UUID."""

from __future__ import annotations

import fcntl
import os
import random
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...errors import LaunchError
from ...protocol import LaunchRequest


@dataclass(frozen=True)
class Allocation:
    """What each of a machine's nodes gets."""

    procs: int
    devices: dict[int, list[str]] | None = None  # by node rank; None leaves the GPUs as they are
    remark: str = ""


def discover() -> list[str]:
    """The UUIDs of the GPUs that this process may use."""
    try:
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        answer = subprocess.run(query, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    present = [word for word in answer.stdout.split() if word.startswith("GPU-")]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return present
    chosen: list[str] = []
    for word in (word.strip() for word in visible.split(",")):
        named = [uuid for index, uuid in enumerate(present) if word == str(index) or (word and uuid.startswith(word))]
        if word.startswith("MIG-"):
            named = [word]
        if len(named) != 1 or named[0] in chosen:
            break  # as CUDA does
        chosen += named
    return chosen


def _locks() -> Path:
    """Shared by all of the machine's users, so TMPDIR has no say."""
    return Path(os.environ.get("TRAINUP_GPU_LOCKS") or "/tmp/trainup-gpu-locks")


def lock_folder() -> Path:
    folder = _locks()
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    return folder


def _open(uuid: str) -> int:
    path = lock_folder() / uuid.replace("/", "_")
    # Linux refuses O_CREAT on another user's file in a shared folder, unless it comes with O_EXCL.
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    os.fchmod(descriptor, 0o666)
    return descriptor


def holder(uuid: str) -> str | None:
    with suppress(FileNotFoundError), (_locks() / uuid.replace("/", "_")).open("rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return lock.read(500).decode(errors="replace") or "another run"
    return None


def free(uuids: list[str]) -> list[str]:
    return [uuid for uuid in uuids if holder(uuid) is None]


def _take(uuids: list[str], count: int, name: str) -> list[str]:
    """All or none. The locks stay open, and so held, for as long as this process and its forks live."""
    taken: dict[str, int] = {}
    for uuid in uuids:
        descriptor = _open(uuid)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            continue
        os.ftruncate(descriptor, 0)
        os.write(descriptor, name.encode())
        taken[uuid] = descriptor
        if len(taken) == count:
            return list(taken)
    for descriptor in taken.values():
        os.close(descriptor)
    return []


def _claim(request: LaunchRequest, present: list[str], count: int) -> list[str]:
    if count > len(present):
        raise LaunchError(
            f"The run needs {count} GPU{'s' * (count > 1)} on {request.host}, which has {len(present)}.",
            "Lower resources.gpu or nodes, or see whether nvidia-smi works there.",
        )
    # Another start, or a look at the holders, may have a lock for a moment only.
    for _ in range(4):
        taken = _take(present, count, f"job {request.job}" + (f" of {request.owner}" if request.owner else ""))
        if taken:
            return taken
        time.sleep(random.uniform(0.01, 0.1))
    holders = [name for name in map(holder, present) if name]
    held = ", ".join(f"{name} holds {holders.count(name)}" for name in sorted(set(holders)))
    raise LaunchError(
        f"The run needs {count} of the {len(present)} GPUs on {request.host}, but {held or 'another run held them'}.",
        "Wait for that run or stop it, then change this job's `run` to start it again.",
    )


def claim(request: LaunchRequest) -> Allocation:
    """Divide the GPUs among this machine's nodes."""
    if request.gpus == 0:
        return Allocation(request.procs or 1, {rank: [] for rank in request.ranks})
    if request.gpus is None and request.procs and len(request.ranks) == 1:
        return Allocation(request.procs)
    present = discover() if request.gpu_choices is None else list(request.gpu_choices)
    if request.gpus is None and not present:
        return Allocation(request.procs or 1)
    each = request.gpus or request.procs or max(1, len(present) // len(request.ranks))
    count = each * len(request.ranks)
    if request.gpus is None and count > len(present):
        # NCCL refuses two ranks on one GPU.
        remark = f"{count} ranks cannot share {len(present)} GPU(s), so they use the CPU. See resources.gpu."
        return Allocation(request.procs or 1, {rank: [] for rank in request.ranks}, remark)
    taken = _claim(request, present, count)
    by_rank = {rank: taken[i * each : (i + 1) * each] for i, rank in enumerate(request.ranks)}
    return Allocation(request.procs or each, by_rank)


def as_given(request: LaunchRequest) -> Allocation:
    """For a container whose scheduler has chosen its GPUs."""
    if request.gpus == 0:
        return claim(request)
    return Allocation(request.procs or request.gpus or len(discover()) or 1)
