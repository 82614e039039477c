"""What NVIDIA's driver says of a machine's GPUs."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Iterable, NamedTuple

from . import system
from .errors import LaunchError, listing

VISIBLE = "CUDA_VISIBLE_DEVICES"
UNSEEN = "another program"
_IN_WSL = "/usr/lib/wsl/lib/nvidia-smi"  # which is not on the PATH of an SSH login
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
# In MiB. A desktop holds some memory too, and a few of its programs count as compute processes.
_SMALL_PROCESS, _DESKTOP = 256, 2048
# PyPI's torch is built for CUDA 12 from 2.1, leaves out older GPUs from 2.8, and is built for CUDA 13 from 2.11.
_TORCH_NEEDS = (("2.1", 525, 0.0), ("2.8", 525, 7.0), ("2.11", 580, 7.5))  # driver and compute capability


class Gpu(NamedTuple):
    number: str
    uuid: str
    driver: str
    used: int  # MiB
    total: int
    is_split: bool  # by MIG
    name: str


class Load(NamedTuple):
    uuid: str
    use: int | None  # percent
    used: int  # MiB
    total: int
    name: str


def cards() -> int:
    """NVIDIA's GPUs on the PCI bus, which show with no driver too."""
    return sum(
        (system.read_text(device / "vendor") or "").startswith(_NVIDIA)
        and (system.read_text(device / "class") or "").startswith(_DISPLAY_CLASS)
        for device in Path("/sys/bus/pci/devices").glob("*")
    )


def _program() -> str | None:
    return system.which("nvidia-smi") or system.which(_IN_WSL)


def _ask(kind: str, *fields: str) -> tuple[system.Result, list[list[str]]]:
    words = [str(_program()), f"--query-{kind}={','.join(fields)}", "--format=csv,noheader,nounits"]
    answer = system.attempt(words, timeout=30)
    rows = (line.split(", ", len(fields) - 1) for line in answer.output.splitlines())
    return answer, [row for row in rows if len(row) == len(fields) and answer.ok]


def _amount(text: str) -> int:
    """nvidia-smi says [N/A] for what it cannot tell."""
    return int(text) if text.isdigit() else 0


def gpus() -> list[Gpu]:
    """In the order of the PCI bus. A driver that does not answer is an error: its GPUs are still there."""
    if not _program():
        return []
    fields = ("index", "uuid", "driver_version", "memory.used", "memory.total", "mig.mode.current", "name")
    answer, rows = _ask("gpu", *fields)
    if not rows and (cards() or "No devices were found" not in answer.last_words):
        remedy = "Reboot if the driver was upgraded, and else reinstall it."
        raise LaunchError(f"nvidia-smi fails: {answer.last_words or 'It lists no GPU.'}", remedy)
    return [
        Gpu(number, uuid, driver, _amount(used), _amount(total), mig == "Enabled", name)
        for number, uuid, driver, used, total, mig, name in rows
    ]


def loads() -> list[Load]:
    _, rows = _ask("gpu", "uuid", "utilization.gpu", "memory.used", "memory.total", "name")
    return [
        Load(uuid, int(use) if use.isdigit() else None, _amount(used), _amount(total), name)
        for uuid, use, used, total, name in rows
    ]


def named(present: list[Gpu], words: Iterable[str]) -> list[str]:
    """The UUIDs that a list in the manner of CUDA_VISIBLE_DEVICES stands for. As for CUDA, it ends at a wrong word."""
    chosen: list[str] = []
    for word in map(str.strip, words):
        found = [gpu.uuid for gpu in present if word == gpu.number or (word and gpu.uuid.startswith(word))]
        found = [word] if word.startswith("MIG-") else found
        if len(found) != 1 or found[0] in chosen:
            break
        chosen += found
    return chosen


def visible(present: list[Gpu]) -> list[str]:
    words = os.environ.get(VISIBLE)
    return [gpu.uuid for gpu in present] if words is None else named(present, words.split(","))


def usable(present: list[Gpu], listed: list[str] | None = None) -> list[str]:
    """The UUIDs that runs may have: those `listed` in a host's settings, or else those that are visible."""
    allowed = visible(present) if listed is None else named(present, listed)
    if listed and len(allowed) < len(listed):
        have = listing((f"{gpu.number} ({gpu.uuid})" for gpu in present), 16) or "none"
        raise LaunchError(f"gpus lists {listed[len(allowed)]} twice, or it is not there.", f"Its GPUs are: {have}.")
    split = {gpu.uuid for gpu in present if gpu.is_split}
    if allowed and split.issuperset(allowed):
        remedy = (
            f"Turn MIG off, name instances from `nvidia-smi -L` in the machine's {VISIBLE}, or set resources.gpu: 0."
        )
        raise LaunchError("All GPUs are split by MIG, and NCCL does not work between the parts.", remedy)
    return [uuid for uuid in allowed if uuid not in split]


def busy(present: list[Gpu]) -> dict[str, str]:
    """Each GPU that is in use, and by what. A container sees no outside process, but does see the memory."""
    found = {gpu.uuid: UNSEEN for gpu in present if gpu.used > max(_DESKTOP, gpu.total / 4)}
    _, processes = _ask("compute-apps", "gpu_uuid", "pid", "used_memory", "process_name") if present else (None, [])
    for uuid, pid, used, name in processes:
        if _amount(used) > _SMALL_PROCESS:
            found[uuid] = f"{os.path.basename(name)[:40]} (process {pid})"
    return found


def fitting_torch(ceiling: str | None) -> list[str]:
    """As requirements for pip. torch 2.0 cannot read the arrays of numpy 2."""
    return [f"torch<{ceiling}", *["numpy<2"] * (ceiling == "2.1")] if ceiling else []


def torch_ceiling(uuids: list[str] | None = None) -> str | None:
    """The first version of PyPI's torch that cannot use these GPUs, by default all; None if the newest can."""
    present = [gpu for gpu in gpus() if uuids is None or gpu.uuid in uuids]
    if not present:
        return None
    _, rows = _ask("gpu", "uuid", "compute_cap")  # which an old driver refuses
    ours = {gpu.uuid for gpu in present}
    oldest = min((float(text) for uuid, text in rows if uuid in ours and text[:1].isdigit()), default=99.0)
    driver = _amount(present[0].driver.partition(".")[0])
    return next((version for version, *needs in _TORCH_NEEDS if driver < needs[0] or oldest < needs[1]), None)
