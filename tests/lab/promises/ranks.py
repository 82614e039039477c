"""A healthy job that logs a traceback and is then quiet. Rank 0 notes where torch's store listens."""

import json
import os
import socket
import time
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
if os.environ.get("LEAVER") == os.environ["RANK"]:
    os._exit(0)
print("[rank0]: Traceback (most recent call last):\n[rank0]: RuntimeError: no compiler, so this runs eagerly")
time.sleep(3)
dist.all_reduce(torch.ones(1))
if dist.get_rank() == 0:
    rows = [line.split() for kind in ("tcp", "tcp6") for line in Path("/proc/net", kind).read_text().splitlines()]
    port = f":{int(os.environ['MASTER_PORT']):04X}"
    bound = [bytes.fromhex(row[1].removesuffix(port))[::-1] for row in rows if row[1].endswith(port) and row[3] == "0A"]
    is_alone = bound == [socket.inet_aton(os.environ["MASTER_ADDR"])]
    Path(os.environ["TRAINUP_OUTPUT"], "metrics.json").write_text(json.dumps({"isBoundToOneAddress": is_alone}))
    print("".join(f"\r{step} of 100000" for step in range(100_001)), flush=True)
dist.barrier()
os._exit(0)
