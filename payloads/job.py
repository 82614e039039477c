"""What every payload needs: its place among the ranks, an output folder and errors that read well."""

from __future__ import annotations

import argparse
import json
import math
import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist


class PayloadError(Exception):
    """A failure that the user can mend. It is shown without a traceback."""


@dataclass(frozen=True)
class Group:
    """This process among its peers. Messages travel as plain tensors, since torch's object collectives need numpy."""

    rank: int
    size: int
    device: torch.device
    on_cpu: Any = None
    """The process group for small messages, if the default one is NCCL's."""

    def log(self, message: str) -> None:
        if self.rank == 0:
            say(message)

    def sum(self, *values: float) -> list[float]:
        totals = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(totals, group=self.on_cpu)
        return totals.tolist()

    def broadcast(self, data: bytes) -> bytearray:
        """Return rank 0's `data` on every rank."""
        length = torch.tensor(len(data))
        dist.broadcast(length, src=0, group=self.on_cpu)
        buffer = bytearray(data) if self.rank == 0 else bytearray(int(length))
        if buffer:
            dist.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), src=0, group=self.on_cpu)
        return buffer

    def gather(self, value: Any) -> list[Any]:
        """Return every rank's `value`, which is small and fits JSON, in the order of the ranks."""
        text = json.dumps(value).encode()
        width = torch.tensor(len(text))
        dist.all_reduce(width, op=dist.ReduceOp.MAX, group=self.on_cpu)
        mine = torch.tensor(list(text.ljust(int(width))), dtype=torch.uint8)
        everyone = [torch.empty_like(mine) for _ in range(self.size)]
        dist.all_gather(everyone, mine, group=self.on_cpu)
        return [json.loads(bytes(theirs.tolist())) for theirs in everyone]

    @contextmanager
    def together(self) -> Iterator[None]:
        """Wait for all ranks at the end of the block. If one failed, all report why, not just a lost connection."""
        problem = None
        try:
            yield
        except (PayloadError, OSError) as error:
            problem = str(error)
        for rank, theirs in enumerate(self.gather(problem)):
            if theirs is not None:
                raise PayloadError(f"rank {rank}: {theirs}")


@contextmanager
def join_group(device_type: str) -> Iterator[Group]:
    """Join the ranks that torchrun started. Without torchrun, be a group of one."""
    device = choose_device(device_type)
    backend = "nccl" if device.type == "cuda" else "gloo"
    if "RANK" in os.environ:
        dist.init_process_group(backend)
    else:
        store = dist.HashStore()  # type: ignore[attr-defined, unused-ignore]
        dist.init_process_group(backend, store=store, rank=0, world_size=1)
    # Two groups, since torch before 2.0 has no group with a back end for each device.
    on_cpu = dist.new_group(backend="gloo") if backend == "nccl" else None
    # After any other exception the peers may be blocked, and an orderly shutdown would wait for them.
    try:
        yield Group(dist.get_rank(), dist.get_world_size(), device, on_cpu)
    except PayloadError:
        dist.destroy_process_group()
        raise
    dist.destroy_process_group()


def choose_device(device_type: str) -> torch.device:
    if device_type == "cpu" or (device_type == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index, count = int(os.environ.get("LOCAL_RANK", "0")), torch.cuda.device_count()
    if index >= count:
        raise PayloadError(
            f"local rank {index} needs a GPU of its own, but this node shows {count}. "
            "Start at most one process per GPU, or pass --device cpu."
        )
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def share_cores(group: Group, at_most: int | None = None) -> None:
    """Divide a machine's cores among its ranks. torchrun cannot: it does not know when nodes share a machine."""
    machine = socket.gethostname()
    with suppress(OSError):
        machine = Path("/proc/sys/kernel/random/boot_id").read_text()  # the same in all of a machine's containers
    neighbours = group.gather(machine).count(machine)
    if os.environ.get("OMP_NUM_THREADS"):
        return
    cores = torch.get_num_threads()
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    quota = cpu_quota(Path("/sys/fs/cgroup")) / int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    torch.set_num_threads(max(1, int(min(cores / neighbours, quota, at_most or cores))))


def cpu_quota(cgroup: Path) -> float:
    """The container's CPU limit in cores, under cgroup v2 or v1."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in names for word in (cgroup / name).read_text().split())
            if quota > 0:
                return quota / period
    return math.inf


def output_folder(payload: str) -> Path:
    return Path(os.environ.get("TRAINUP_OUTPUT") or Path("outputs", payload))


def write_metrics(group: Group, folder: Path, metrics: dict[str, Any]) -> None:
    with group.together():
        if group.rank == 0:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "metrics.json").write_text(json.dumps(metrics, indent=2, allow_nan=False) + "\n")


def say(message: str) -> None:
    # One write, so that the lines of ranks that share a log do not mix.
    sys.stdout.write(message + "\n")
    sys.stdout.flush()


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto", help="default: a GPU, if any")
    # torch.distributed.launch and DeepSpeed pass this, and set LOCAL_RANK as well.
    parser.add_argument("--local-rank", "--local_rank", type=int, help=argparse.SUPPRESS)
    return parser


def whole_number(minimum: int, maximum: int = 10**12) -> Callable[[str], int]:
    def parse(text: str) -> int:
        with suppress(ValueError):
            if minimum <= int(text) <= maximum:
                return int(text)
        raise argparse.ArgumentTypeError(f"expected a whole number from {minimum} to {maximum:,}, not {text!r}")

    return parse


def run(main: Callable[[], int]) -> None:
    """Exit with the status of `main`, and skip Python's shutdown, which gloo's threads can turn into a SIGABRT."""
    try:
        status = main()
    except PayloadError as error:
        sys.stderr.write(f"error: {error}\n")
        status = 1
    if {"horovod", "mpi4py"} & sys.modules.keys():
        sys.exit(status)  # they take leave of MPI during that shutdown
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
