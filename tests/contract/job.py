"""A job with no torch. `job.py MARK --rate RATE` prints much, and ends once its working folder has a file `end`."""

import json
import os
import signal
import sys
import time
from pathlib import Path

node, output = os.environ["PET_NODE_RANK"], Path(os.environ["TRAINUP_OUTPUT"])
signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
print(f"rate {sys.argv[3]} on node {node}")
print("".join(f"step {step}\n" for step in range(200)), end="", flush=True)
if node == "0":
    (output / "metrics.json").write_text(json.dumps({"rate": float(sys.argv[3])}))
while not Path("end").exists():
    os.listdir()  # which refreshes a share's client
    time.sleep(0.2)
