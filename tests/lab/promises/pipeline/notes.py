"""Each step leaves a note of when it ran, and on which GPU."""

import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

OUTPUT = Path(os.environ["TRAINUP_OUTPUT"])


def gpu():
    """The lab's images have no nvidia-smi, but there a host has only one."""
    if not (number := os.environ.get("CUDA_VISIBLE_DEVICES")):
        return None
    if not shutil.which("nvidia-smi"):
        return os.environ.get("DOCKER_RESOURCE_GPU") or os.uname().nodename
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader,nounits"]
    return subprocess.check_output(query, text=True).split()[int(number)]


@contextmanager
def noted(**more):
    note = {"began": time.time(), "gpu": gpu(), **more}
    try:
        yield note
    finally:
        (OUTPUT / "draft").write_text(json.dumps({**note, "ended": time.time()}))
        (OUTPUT / "draft").rename(OUTPUT / "note.json")
