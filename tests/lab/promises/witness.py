"""A job with no torch. `witness.py MARK NAME SECONDS` notes its start in a file of its own, and lives that long."""

import json
import os
import signal
import sys
import time
from pathlib import Path

name, seconds = sys.argv[2], float(sys.argv[3])
output, node = Path(os.environ["TRAINUP_OUTPUT"]), os.environ.get("GROUP_RANK") or os.environ["PET_NODE_RANK"]


def save(*_):
    (output / f"saved.{node}").write_text("")
    sys.exit(143)


signal.signal(signal.SIGTERM, save)
(output / f"start.{name}.{node}.{time.time_ns()}").write_text("")
print(f"{name} has begun on node {node}", flush=True)
deadline = time.monotonic() + seconds
while time.monotonic() < deadline and not (output / "finish").exists():
    time.sleep(0.5)
if node == "0":
    (output / "metrics.json").write_text(json.dumps({"name": name}))
