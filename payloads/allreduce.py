"""Check that all ranks can all-reduce, and measure how fast."""

from __future__ import annotations

import socket
import statistics
import time

import job
import torch
import torch.distributed as dist
from job import Group, PayloadError

MEBIBYTE = 2**20


def check_ranks(ranks: list[int], expected_size: int) -> None:
    if sorted(ranks) != list(range(expected_size)):
        raise PayloadError(
            f"expected each of the ranks 0 to {expected_size - 1} once, but found {ranks}. "
            "Give every node the same --nnodes and its own --node-rank."
        )


def check_sum(result: torch.Tensor, size: int) -> None:
    expected = size * (size + 1) // 2
    wrong = result[result != expected]
    if len(wrong):
        raise PayloadError(
            f"{len(wrong)} of {len(result)} sums are wrong: {wrong[0].item()} instead of {expected}. "
            "Data is damaged between the ranks: check the network and the GPUs."
        )


def timed_all_reduce(group: Group, message: torch.Tensor) -> float:
    def settle() -> None:
        if message.is_cuda:
            torch.cuda.synchronize()

    message.fill_(group.rank + 1)
    settle()
    group.sum(0)  # start at the same moment
    start = time.perf_counter()
    dist.all_reduce(message)
    settle()
    seconds = time.perf_counter() - start
    with group.together():
        check_sum(message, group.size)
    return seconds


def main() -> int:
    parser = job.argument_parser(__doc__)
    parser.add_argument("--size-mib", type=job.whole_number(1, 4096), default=4, help="of the message (default: 4)")
    parser.add_argument("--rounds", type=job.whole_number(1), default=5, help="timed all-reduces (default: 5)")
    parser.add_argument("--expect-world-size", type=job.whole_number(1), help="fail with any other number of ranks")
    options = parser.parse_args()

    with job.join_group(options.device) as group:
        job.share_cores(group, at_most=1)
        check_ranks(group.gather(group.rank), options.expect_world_size or group.size)

        size = options.size_mib * MEBIBYTE
        message = torch.empty(size // 4, dtype=torch.int32, device=group.device)
        timed_all_reduce(group, message)  # the first one also opens the connections
        median = statistics.median(timed_all_reduce(group, message) for _ in range(options.rounds))
        job.say(f"rank {group.rank} of {group.size} on {socket.gethostname()} ({group.device}): sum {int(message[0])}")

        bandwidth = size / max(group.gather(median))
        bus_bandwidth = bandwidth * 2 * (group.size - 1) / group.size
        group.log(f"bandwidth {bandwidth / 1e6:.1f} MB/s, bus {bus_bandwidth / 1e6:.1f} MB/s ({options.size_mib} MiB)")
        metrics = {
            "worldSize": group.size,
            "sum": int(message[0]),
            "bandwidth": round(bandwidth),
            "busBandwidth": round(bus_bandwidth),
            "messageBytes": size,
            "backend": "nccl" if message.is_cuda else "gloo",
        }
        job.write_metrics(group, job.output_folder("allreduce"), metrics)
    return 0


if __name__ == "__main__":
    job.run(main)
