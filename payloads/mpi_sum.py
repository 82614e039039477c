"""Check that all ranks can all-reduce with MPI. It needs mpi4py, but no torch. Start it with `launcher: mpirun`."""

from __future__ import annotations

import array
import importlib
import json
import os
import sys
from pathlib import Path


def main() -> None:
    world = importlib.import_module("mpi4py.MPI").COMM_WORLD
    # Large enough to need many packets: a wrong MTU lets small messages through.
    mine = array.array("i", [world.rank + 1]) * 2**18
    totals = array.array("i", mine)
    world.Allreduce(mine, totals)
    print(f"rank {world.rank} of {world.size}: sum {totals[0]}")
    if set(totals) != {world.size * (world.size + 1) // 2}:
        sys.exit("error: the sum is wrong. Check the network.")
    if world.rank == 0:
        folder = Path(os.environ.get("TRAINUP_OUTPUT") or "outputs/mpi")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "metrics.json").write_text(json.dumps({"worldSize": world.size, "sum": totals[0]}))


if __name__ == "__main__":
    main()
