"""Notes what each rank was given, in its output folder, and then lives until the file in argv[1] exists."""

import json
import os
import signal
import sys
import time
from pathlib import Path

output, rank = Path(os.environ["TRAINUP_OUTPUT"]), os.environ.get("RANK") or os.environ["PET_NODE_RANK"]


def leave(*_):
    (output / f"terminated-{rank}").write_text("")
    sys.exit(143)


signal.signal(signal.SIGTERM, leave)
shm = os.statvfs("/dev/shm")
seen = {
    "host": os.uname().nodename,
    "uid": os.getuid(),
    "python": sys.executable,
    "args": sys.argv[1:],
    "container": os.path.exists("/.dockerenv"),
    "shm": shm.f_blocks * shm.f_frsize,
    "secretLength": len(os.environ.get("TOKEN", "")),
    "env": {name: value for name, value in os.environ.items() if name != "TOKEN"},
}
print("token:", os.environ.get("TOKEN"), flush=True)
(output / f"draft-{rank}").write_text(json.dumps(seen))
(output / f"draft-{rank}").rename(output / f"rank-{rank}-{time.time_ns()}.json")
while sys.argv[1:] and not os.path.exists(sys.argv[1]):
    time.sleep(0.2)
