"""A job with no torch that saves as most scripts do: by a relative path, and beside itself.

`counter.py OUT` counts node 0's starts. Every node notes in OUT what it sees, and with FAIL set the first start fails.
"""

import json
import os
import sys
import time
from pathlib import Path

VERSION = 1
out, node, count = Path(sys.argv[1]), os.environ["PET_NODE_RANK"], Path("checkpoints/count")
if node == "0":
    before = int(count.read_text()) if count.exists() else 0
    count.parent.mkdir(exist_ok=True)
    count.write_text(str(before + 1))
    Path(__file__).resolve().with_name("beside.pt").write_text("three days of work")
    if os.environ.get("FAIL") and not before:
        sys.exit(1)
deadline = time.monotonic() + 60
while os.environ.get("AWAIT") and not (count.exists() and count.read_text() == os.environ["AWAIT"]):
    assert time.monotonic() < deadline
    time.sleep(0.2)
linked = Path("data/set/one")
out.mkdir(exist_ok=True)
seen = {"version": VERSION, "linked": linked.read_text() if linked.exists() else None}
(out / f"seen.{node}.json").write_text(json.dumps(seen))
