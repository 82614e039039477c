"""In the first attempt, the last rank kills itself. In the second, rank 0 says how long the group was out of work."""

import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore
from torch.distributed.rendezvous import rendezvous


def main() -> None:
    death, attempt = Path(sys.argv[1]), int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    # torchrun keeps its store, in which the second attempt would find the addresses of the first.
    store, rank, size = next(rendezvous("env://"))
    dist.init_process_group("gloo", store=PrefixStore(f"attempt-{attempt}", store), rank=rank, world_size=size)
    total = torch.ones(1)
    dist.all_reduce(total)
    assert total.item() == size
    if attempt == 0:
        time.sleep(1)
        if rank == size - 1:
            death.write_text(repr(time.time()))
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(600)  # as with NCCL, a survivor notices nothing
    elif rank == 0:
        death.with_suffix(".pause").write_text(repr(time.time() - float(death.read_text())))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
