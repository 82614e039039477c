"""Jobs for the lab's tests. As commands they import no torch, which would cost each pod seconds."""

# Counts on from its checkpoint until the file `finish` appears in its output folder.
COUNTER = """
import json, os, pathlib, signal, sys, time
output, rank = pathlib.Path(os.environ["TRAINUP_OUTPUT"]), os.environ["PET_NODE_RANK"]
checkpoint = output / f"step-{rank}"
step = first = int(checkpoint.read_text()) if checkpoint.exists() else 0

def save(*_):
    checkpoint.write_text(str(step))
    print(f"node {rank} saved step {step}", flush=True)
    sys.exit(143)

signal.signal(signal.SIGTERM, save)
print(f"node {rank} begins at step {step}", flush=True)
with open(output / f"begun-{rank}", "a") as begun:
    print(step, file=begun)
while not (output / "finish").exists():
    step += 1
    time.sleep(0.1)
if rank == "0":
    (output / "metrics.json").write_text(json.dumps({"first": first}))
"""

# Trains until the file `finish` appears. The ranks' gradients average -2, so each step adds 2 to the weight.
CHECKPOINTED = """
import json, os, pathlib, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
output, rank = pathlib.Path(os.environ["TRAINUP_OUTPUT"]), dist.get_rank()
checkpoint, model, step = output / "checkpoint.pt", torch.nn.Linear(1, 1, bias=False), 0
torch.nn.init.zeros_(model.weight)
if checkpoint.exists():
    state, step = torch.load(checkpoint)
    model.load_state_dict(state)
first, parallel = step, torch.nn.parallel.DistributedDataParallel(model)
optimizer, is_done = torch.optim.SGD(model.parameters(), lr=1), torch.zeros(1)
while not is_done:
    optimizer.zero_grad()
    (-parallel(torch.tensor([rank + 1.0]))).sum().backward()
    optimizer.step()
    step += 1
    if rank == 0:
        torch.save((model.state_dict(), step), output / "new.pt")
        os.replace(output / "new.pt", checkpoint)
        is_done += (output / "finish").exists()
    dist.broadcast(is_done, 0)
    if step == first + 3:
        with open(output / f"begun-{rank}", "a") as begun:
            print(first, file=begun)
    time.sleep(0.5)
if rank == 0:
    (output / "metrics.json").write_text(json.dumps({"first": first, "steps": step, "weight": model.weight.item()}))
"""

# Reports what it was given.
WITNESS = """
import hashlib, json, os, pathlib, shutil, sys
print("the password is", os.environ["PASSWORD"])
seen = {
    "args": sys.argv[1:],
    "text": os.environ["TEXT"],
    "password": hashlib.sha256(os.environ["PASSWORD"].encode()).hexdigest(),
    "weights": hashlib.sha256(pathlib.Path("weights.bin").read_bytes()).hexdigest(),
    "shm": shutil.disk_usage("/dev/shm").total,
    "patched": os.environ.get("PATCHED"),
    "history": list(range(2000)),
}
pathlib.Path(os.environ["TRAINUP_OUTPUT"], "metrics.json").write_text(json.dumps(seen))
"""

# Rank 1 fails while rank 0 is blocked, as under NCCL.
FAILING = """
import os, time

def diverge():
    raise ValueError("the loss is not finite")

if os.environ["RANK"] == "1":
    diverge()
time.sleep(3600)
"""

# The first time, rank 1 fails while rank 0 is blocked. Later it takes rank 1 longer to save than rank 0.
MPI_FAILS_ONCE = """
import os, pathlib, signal, sys, time
from mpi4py import MPI
world, output = MPI.COMM_WORLD, pathlib.Path(os.environ["TRAINUP_OUTPUT"])

def save(*_):
    time.sleep(3 * world.rank)
    print(f"rank {world.rank} saved", flush=True)
    os._exit(143)

signal.signal(signal.SIGTERM, save)
if world.rank == 1 and not (output / "failed").exists():
    (output / "failed").touch()
    1 / 0
print(world.allreduce(1), "ranks have met:", sys.argv[1:], os.environ["TOKEN"], flush=True)
(output / f"met-{world.rank}-{time.time()}").write_text(os.environ["KEY"])
time.sleep(3600)
"""


def counter(**settings):
    return {"command": ["python", "-c", COUNTER], "nodes": 2, "stopGrace": "20s", **settings}


TORCHTUNE = {
    "command": "tune run",
    "args": "epochs=2",
    "resources": {"gpu": 0},
    "wait": "finished",
    "kubernetes": {"runtime": "torchtune-qwen2.5-1.5b", "initializer": {"dataset": {"storageUri": "hf://my/data"}}},
}
