"""Trains the classifier's CNN on noise for a given time, as an ordinary script does: it logs, saves and resumes."""

import argparse
import itertools
import json
import mmap
import os
import struct
import time
from pathlib import Path

import torch
import torch.distributed as dist
from classify import models
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--seconds", type=float, required=True, help="from the first attempt's first step")
    parser.add_argument("--pause", type=float, default=0, help="in each step, for the time that a GPU would take")
    parser.add_argument("--save-every", type=int, default=10**9, help="steps")
    parser.add_argument("--counter", type=Path, help="a file of 16 bytes, for rank 0's process id and its steps")
    options = parser.parse_args()

    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    is_first, output = dist.get_rank() == 0, Path(os.environ["TRAINUP_OUTPUT"])
    model = DistributedDataParallel(models.build("cnn", 8, 8))
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    done, ends_at, checkpoint = 0, time.time() + options.seconds, output / "checkpoint.pt"
    if checkpoint.exists():
        done, ends_at, weights, moments = torch.load(checkpoint)
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    counter = mmap.mmap(os.open(options.counter, os.O_RDWR) if options.counter and is_first else -1, 16)
    for step in itertools.count(done + 1):
        optimizer.zero_grad()
        torch.autograd.backward(loss := cross_entropy(model(torch.rand(32, 1, 8, 8)), torch.randint(10, (32,))))
        optimizer.step()
        time.sleep(options.pause)
        struct.pack_into("qq", counter, 0, os.getpid(), step)
        if is_first and step % 20 == 0:
            print(f"step {step} loss {loss.item():.4f}", flush=True)
        if is_first and step % options.save_every == 0:
            torch.save((step, ends_at, model.state_dict(), optimizer.state_dict()), draft := output / "draft.pt")
            draft.replace(checkpoint)
        dist.broadcast(is_over := torch.tensor(int(time.time() > ends_at)), 0)
        if is_over:
            break
    if is_first:
        (output / "metrics.json").write_text(json.dumps({"steps": step}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
