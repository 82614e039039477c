"""Holds its GPUs with locks of its own for some seconds, and notes when, and whether another had one of them."""

import fcntl
import json
import os
import sys
import time

name, seconds = sys.argv[1:]
numbers, locks, is_shared = os.environ["CUDA_VISIBLE_DEVICES"].split(","), [], False
os.makedirs("/var/tmp/race", exist_ok=True)
for number in numbers:
    locks.append(os.open(f"/var/tmp/race/gpu-{number}", os.O_CREAT | os.O_RDWR))
    try:
        fcntl.flock(locks[-1], fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        is_shared = True
with open("/var/tmp/race/notes", "a") as notes:
    print(json.dumps({"name": name, "at": time.time(), "gpus": numbers, "isShared": is_shared}), file=notes)
time.sleep(float(seconds))
