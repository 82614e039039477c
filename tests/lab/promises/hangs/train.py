"""`train.py KIND` hangs on rank 2 in that way, in its first attempt."""

import os
import signal
import sys
from datetime import timedelta

import data
import torch
import torch.distributed as dist

kind, is_first = sys.argv[1], not os.path.exists("has-hung")
dist.init_process_group("gloo")
group = dist.new_group(timeout=timedelta(seconds=3)) if kind == "timeout" else None
is_odd = is_first and dist.get_rank() == 2
if is_odd:
    with open("has-hung", "w") as mark:
        mark.write("once")
print("begun")
loader = torch.utils.data.DataLoader(data.Samples(is_odd and kind == "loader"), num_workers=int(kind == "loader"))
for step, batch in enumerate(loader):
    if is_odd and step == 2 and kind == "stopped":
        os.kill(os.getpid(), signal.SIGSTOP)
    if is_odd and step == 2 and kind in ("skipped", "timeout"):
        dist.barrier()  # in place of the all_reduce
    dist.all_reduce(batch, group=group)  # the others
    print("step", step)
# A group that is still alive when Python exits can abort the process.
dist.destroy_process_group()
del group
