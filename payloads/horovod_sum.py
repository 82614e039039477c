"""Check that all ranks can all-reduce with Horovod. Start it with `launcher: horovod`."""

from __future__ import annotations

import importlib
import json

import job
import torch


def main() -> int:
    horovod = importlib.import_module("horovod.torch")
    horovod.init()
    rank, size = horovod.rank(), horovod.size()
    mine = torch.full((2**18,), rank + 1.0, device=job.choose_device("auto"))
    totals = horovod.allreduce(mine, op=horovod.Sum).unique().tolist()
    job.say(f"rank {rank} of {size}: sum {totals}")
    if totals != [size * (size + 1) / 2]:
        raise job.PayloadError("the sum is wrong. Check the network and the GPUs.")
    if rank == 0:
        folder = job.output_folder("horovod")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "metrics.json").write_text(json.dumps({"worldSize": size, "sum": totals[0]}))
    return 0


if __name__ == "__main__":
    job.run(main)
