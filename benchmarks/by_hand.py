"""What people do without trainup."""

import sys
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from tests.lab import packages
from tests.lab.cache import cached

PEERS = Path(__file__).with_name("peers")
ALLREDUCE = {"script": "payloads/allreduce.py", "procsPerNode": 1, "resources": {"gpu": 0}, "wait": "finished"}
# Above trainup's ports and below the kernel's. A new one each time, since the last may still be closing.
_PORTS = count(29600)


def torchruns(nodes: int, words: Sequence[str], master: str = "127.0.0.1") -> list[list[str]]:
    """The command of each node."""
    shared = [f"--nnodes={nodes}", "--nproc_per_node=1", f"--master_addr={master}", f"--master_port={next(_PORTS)}"]
    return [["torchrun", *shared, f"--node_rank={rank}", *words] for rank in range(nodes)]


def assert_all_reduced(said: str, nodes: int) -> None:
    assert said.count(f"): sum {nodes * (nodes + 1) // 2}") == nodes, said


def peer(program: str) -> str:
    """TorchX and Ansible have a virtualenv of their own, so that trainup's stays as users have it."""
    requirements = PEERS / "requirements.txt"

    def install(folder: Path) -> None:
        packages.run([sys.executable, "-m", "venv", folder])
        packages.run([folder / "bin/python", "-m", "pip", "install", "--requirement", requirements])

    return str(cached("benchmark-peers", install, requirements.read_text()) / "bin" / program)
