"""Which GPUs a run gets, and who holds them: one locked file per UUID."""

from __future__ import annotations

import fcntl
import os
import random
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Sequence

from ... import nvidia_smi
from ...errors import LaunchError, listing
from ...nvidia_smi import VISIBLE, Gpu
from ...protocol import LaunchRequest

# The driver frees the memory of a run that has just ended a little later.
_MEMORY_IS_FREED_WITHIN = 2
# In MiB. A desktop's share of a GPU's memory varies.
_LEEWAY = 512
_held: list[int] = []


@dataclass(frozen=True)
class Allocation:
    """What each of a machine's nodes gets."""

    procs: int
    gpus: int = 0
    devices: dict[int, list[str]] | None = None  # by node rank, as CUDA calls them; None leaves them as they are
    remark: str = ""
    memory: dict[str, int] = field(default_factory=dict)  # by UUID, the MiB that were in use before the run

    def variables(self, rank: int) -> dict[str, str]:
        if self.devices is None:
            return {}
        # By default CUDA counts from the fastest GPU, and nvidia-smi along the bus.
        return {VISIBLE: ",".join(self.devices[rank]), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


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


def free(uuids: Sequence[str]) -> list[str]:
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
            _held.extend(taken.values())
            return list(taken)
    for descriptor in taken.values():
        os.close(descriptor)
    return []


def release() -> None:
    while _held:
        os.close(_held.pop())


def surveyed(request: LaunchRequest, present: list[Gpu]) -> LaunchRequest:
    """With the GPUs that it may have, and those of them that other programs use. A container cannot find that out."""
    if VISIBLE in request.env:  # whoever names GPUs for a job means those, even if they are in use
        wanted = nvidia_smi.named(present, request.env[VISIBLE].split(","))
        allowed = wanted if request.gpu_choices is None else request.gpu_choices
        return replace(request, gpu_choices=[uuid for uuid in wanted if uuid in allowed], busy_gpus={})
    choices = nvidia_smi.usable(present) if request.gpu_choices is None else request.gpu_choices
    deadline = time.monotonic() + _MEMORY_IS_FREED_WITHIN
    while True:
        unclaimed = free(choices)
        busy = {uuid: program for uuid, program in nvidia_smi.busy(present).items() if uuid in unclaimed}
        if nvidia_smi.UNSEEN not in busy.values() or time.monotonic() > deadline:
            return replace(request, gpu_choices=choices, busy_gpus=busy)
        time.sleep(0.5)
        present = nvidia_smi.gpus()


def idle(request: LaunchRequest) -> list[str]:
    return [uuid for uuid in request.gpu_choices or () if uuid not in (request.busy_gpus or {})]


def _shortage(request: LaunchRequest, count: int) -> LaunchError:
    choices, busy = request.gpu_choices or (), request.busy_gpus or {}
    if count > len(choices):
        own = f" that the job's {VISIBLE} names" * (VISIBLE in request.env)
        return LaunchError(
            f"The run needs {count} GPU{'s' * (count > 1)} on {request.host}, which has {len(choices)}{own}.",
            "Lower nodes, procsPerNode or resources.gpu. To train on the CPU, set resources.gpu: 0.",
        )
    holders = [name for name in (busy.get(uuid) or holder(uuid) for uuid in choices) if name]
    held = ", ".join(f"{name} holds {holders.count(name)}" for name in sorted(set(holders)))
    sharing = f" To share a GPU with another program, name it in the job's env as {VISIBLE}." * bool(busy)
    return LaunchError(
        f"The run needs {count} of the {len(choices)} GPUs on {request.host}, but {held or 'another run held them'}.",
        f"Wait for that or stop it, then change this job's `run` to start it again.{sharing}",
    )


def _divide(request: LaunchRequest, present: list[Gpu]) -> Allocation:
    choices, nodes = request.gpu_choices or (), len(request.ranks)
    names_absent_gpus = present and request.env.get(VISIBLE, "")[:1] not in ("", "-")
    if request.gpus is None and not choices and not names_absent_gpus:
        return Allocation(request.procs or 1, 0, {rank: [] for rank in request.ranks} if present else None)
    if request.gpus is None and request.procs and nodes == 1:
        # Its processes may each use several, as with DataParallel.
        taken = free(idle(request))
        each = len(taken) or 1
    else:
        each = request.gpus or request.procs or max(1, len(idle(request)) // nodes)
        taken = _take(idle(request), each * nodes, f"job {request.job}" + f" of {request.owner}" * bool(request.owner))
    if not taken:
        raise _shortage(request, each * nodes)
    # DeepSpeed and vLLM take only numbers. But beside a GPU that MIG has split, CUDA counts differently.
    order = [gpu.uuid for gpu in present] or list(choices)  # an image may lack nvidia-smi
    has_numbers = set(taken) <= set(order) and not any(gpu.is_split for gpu in present)
    names = [str(order.index(uuid)) if has_numbers else uuid for uuid in taken]
    by_rank = {rank: names[i * each : (i + 1) * each] for i, rank in enumerate(request.ranks)}
    users = listing((request.busy_gpus or {}).values())
    remark = f"{len(request.busy_gpus or ())} of the GPUs are in use by {users}, and are left out." if users else ""
    return Allocation(request.procs or each, each, by_rank, remark, _memory(taken, present))


def _memory(uuids: Sequence[str], present: list[Gpu]) -> dict[str, int]:
    used = {gpu.uuid: gpu.used for gpu in present}
    return {uuid: used.get(uuid, 0) for uuid in uuids}


def unfreed(allocation: Allocation) -> list[str]:
    """The numbers of the run's GPUs on which its dead ranks still hold memory."""
    with suppress(LaunchError):
        present = nvidia_smi.gpus() if allocation.memory else []
        return [gpu.number for gpu in present if gpu.used > allocation.memory.get(gpu.uuid, gpu.used) + _LEEWAY]
    return []


def _as_reserved(request: LaunchRequest) -> LaunchRequest:
    """A swarm chooses among all that a host advertises, whether or not the run may have them.

    A host that was set up by hand may advertise only the first part of each UUID.
    """
    reserved = tuple(filter(None, os.environ.get(request.gpu_variable, "").split(",")))
    allowed = [uuid for uuid in request.gpu_choices or () if uuid.startswith(reserved)]
    barred = [name for name in reserved if not any(uuid.startswith(name) for uuid in allowed)]
    busy = {uuid: program for uuid, program in (request.busy_gpus or {}).items() if uuid in allowed}
    busy.update(dict.fromkeys(barred, "a setting that leaves them out"))
    return replace(request, gpu_choices=[*allowed, *barred], busy_gpus=busy)


def claim(request: LaunchRequest) -> Allocation:
    """Divide the GPUs among this machine's nodes."""
    request = _as_reserved(request) if request.gpu_variable else request
    if request.gpus == 0 or (request.gpus is None and request.gpu_choices is not None and not request.gpu_choices):
        return Allocation(request.procs or 1, 0, {rank: [] for rank in request.ranks})
    present = nvidia_smi.gpus()
    request = surveyed(request, present) if request.busy_gpus is None else request
    # Another start, or a look at the holders, may have a lock for a moment only.
    for _ in range(3):
        with suppress(LaunchError):
            return _divide(request, present)
        time.sleep(random.uniform(0.01, 0.1))
    return _divide(request, present)


def as_given(request: LaunchRequest) -> Allocation:
    """For a container whose scheduler has chosen its GPUs."""
    if request.gpus == 0:
        return claim(request)
    # A pod may hold GPUs and yet have no driver, if it does not run under NVIDIA's runtime.
    count, memory = request.gpus or len(nvidia_smi.visible(nvidia_smi.gpus())), {}
    with suppress(LaunchError):
        present = nvidia_smi.gpus() if request.restarts else []
        memory = _memory(nvidia_smi.visible(present), present)
    return Allocation(request.procs or count or 1, count, memory=memory)
