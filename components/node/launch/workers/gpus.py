"""Which GPUs a run gets, and who holds them: one locked file per UUID."""

from __future__ import annotations

import fcntl
import os
import random
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Callable, Iterable, NamedTuple, Sequence

from ... import nvidia_smi
from ...errors import LaunchError, listing
from ...nvidia_smi import VISIBLE, Gpu
from ...protocol import LaunchRequest

# The driver frees the memory of a run that has just ended a little later.
_MEMORY_IS_FREED_WITHIN = 2
# In MiB. A desktop's share of a GPU's memory varies.
_LEEWAY = 512
# A run that systemd or the swarm is to start again keeps its GPUs from queued runs for this many seconds at a time.
_KEPT_FOR = 30
_KEPT = b"\nkept"
_held: list[int] = []


class Demand(NamedTuple):
    pool: Sequence[str]  # the UUIDs that a run may have
    least: int
    takes_all: bool  # that no other program uses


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


def locks() -> Path:
    """Shared by all of the machine's users, so TMPDIR has no say."""
    return Path(os.environ.get("TRAINUP_GPU_LOCKS") or "/tmp/trainup-gpu-locks")


def lock_folder() -> Path:
    folder = locks()
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    return folder


def open_lock(uuid: str) -> int:
    path = lock_folder() / uuid.replace("/", "_")
    # Linux refuses O_CREAT on another user's file in a shared folder, unless it comes with O_EXCL.
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    os.fchmod(descriptor, 0o666)
    return descriptor


def holder(uuid: str, *, or_keeper: bool = False) -> str | None:
    with suppress(FileNotFoundError), (locks() / uuid.replace("/", "_")).open("rb") as lock:
        name, is_kept, _ = lock.read(500).partition(_KEPT)
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            if not (or_keeper and is_kept and abs(time.time() - os.fstat(lock.fileno()).st_mtime) < _KEPT_FOR):
                return None
        return name.decode(errors="replace") or "another run"
    return None


def keep(request: LaunchRequest, uuids: Iterable[str]) -> None:
    for uuid in uuids if request.comes_back and request.restarts else ():
        with suppress(OSError), open(open_lock(uuid), "wb") as lock:
            if _held or not holder(uuid):
                lock.write(name_of(request).encode() + _KEPT)


def name_of(request: LaunchRequest) -> str:
    return f"job {request.job}" + f" of {request.owner}" * bool(request.owner)


def free(uuids: Sequence[str]) -> list[str]:
    return [uuid for uuid in uuids if holder(uuid) is None]


def _take(uuids: list[str], count: int, name: str) -> list[str]:
    """All or none. The locks stay open, and so held, for as long as this process and its forks live."""
    taken: dict[str, int] = {}
    for uuid in uuids:
        descriptor = open_lock(uuid)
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


def claims() -> list[int]:
    """For the job's own processes too, so that no queued run gets the GPUs of one that has outlived its launcher."""
    return list(_held)


def release(*, comes_back: bool) -> None:
    while _held:
        with suppress(OSError):
            if not comes_back:
                os.ftruncate(_held[-1], 0)
        os.close(_held.pop())


def _choices(request: LaunchRequest, present: list[Gpu]) -> Sequence[str]:
    if VISIBLE in request.env:
        wanted = nvidia_smi.named(present, request.env[VISIBLE].split(","))
        return [uuid for uuid in wanted if request.gpu_choices is None or uuid in request.gpu_choices]
    return nvidia_smi.usable(present) if request.gpu_choices is None else request.gpu_choices


def _wants_none(request: LaunchRequest) -> bool:
    return request.gpus == 0 or (request.gpus is None and request.gpu_choices is not None and not request.gpu_choices)


def _demand(request: LaunchRequest, present: list[Gpu]) -> Demand | None:
    nodes = len(request.ranks) or request.nodes
    names_absent_gpus = present and request.env.get(VISIBLE, "")[:1] not in ("", "-")
    if request.gpus is None and not request.gpu_choices and not names_absent_gpus:
        return None
    # The processes of a single node may each use several, as with DataParallel.
    each = request.gpus or (request.procs if nodes > 1 else None)
    return Demand(request.gpu_choices or (), (each or 1) * nodes, each is None)


def demand(request: LaunchRequest, survey: Callable[[], list[Gpu]] = nvidia_smi.gpus) -> Demand | None:
    """What it needs of this machine's GPUs. Raises LaunchError if it could never have that."""
    if _wants_none(request):
        return None
    present = survey() if request.gpu_choices is None or VISIBLE in request.env else []
    request = replace(request, gpu_choices=_choices(request, present))
    if (found := _demand(request, present)) and found.least > len(found.pool):
        raise _shortage(request, found.least)
    return found


def surveyed(request: LaunchRequest, present: list[Gpu]) -> LaunchRequest:
    """With the GPUs that it may have, and those of them that other programs use. A container cannot find that out."""
    choices = _choices(request, present)
    if VISIBLE in request.env:  # whoever names GPUs for a job means those, even if they are in use
        return replace(request, gpu_choices=choices, busy_gpus={})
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
        f"`trainup rerun {request.job}` queues it again.{sharing}",
    )


def _divide(request: LaunchRequest, present: list[Gpu]) -> Allocation:
    choices, nodes = request.gpu_choices or (), len(request.ranks)
    if not (wanted := _demand(request, present)):
        return Allocation(request.procs or 1, 0, {rank: [] for rank in request.ranks} if present else None)
    each = max(wanted.least, len(idle(request)) * wanted.takes_all) // nodes
    if not (taken := _take(idle(request), each * nodes, name_of(request))):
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
    if _wants_none(request):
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
