"""A small repository's training script, with no torch. `train.py CONFIG RATE [wait|fail]`"""

import glob
import os
import sys
import time
from pathlib import Path

import model

exec(Path(sys.argv[1]).read_text())
rate, shards = float(sys.argv[2]), sorted(glob.glob("shards/*"))
for step in range(1, STEPS + 1):  # noqa: F821
    print(f"iter {step}: loss {model.loss(rate, step):.4f}, {len(shards)} shards", flush=True)
if os.environ["PET_NODE_RANK"] == "0":
    Path("out").mkdir(exist_ok=True)
    Path("out/my ckpt.pt").write_text(f"rate {rate}\n" * 100_000)
    Path(os.environ["TRAINUP_OUTPUT"], "report.txt").write_text(f"rate {rate}")
if sys.argv[3:] == ["wait"]:
    print("waiting", flush=True)
    time.sleep(600)
if sys.argv[3:] == ["fail"]:
    raise RuntimeError("as asked")
