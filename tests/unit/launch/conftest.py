import os
import shlex
import sys
from pathlib import Path

import pytest
from launch_machines import Machine

from trainup.node.launch.group import network


@pytest.fixture
def machines(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINUP_GPU_LOCKS", str(tmp_path / "gpu-locks"))
    for name in ("CUDA_VISIBLE_DEVICES", "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        monkeypatch.delenv(name, raising=False)
    made = [Machine(tmp_path / "my 项目" / name) for name in ("alpha", "beta")]
    yield made
    assert [machine.close() for machine in made] == [set(), set()]


@pytest.fixture
def machine(machines):
    return machines[0]


@pytest.fixture
def group():
    """What two machines' requests have in common."""
    port, *spares = network.launcher_ports()
    return {"nodes": 2, "port": port, "sparePorts": spares, "token": "a token of this test"}


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    """Gives this machine the lab's nvidia-smi. Call it with a line for each made-up GPU."""
    program, listing = tmp_path / "nvidia-smi", tmp_path / "gpus"
    stand_in = Path(__file__).parents[2] / "lab/hosts/files/nvidia-smi"
    program.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-S", str(stand_in)])} "$@"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("LAB_GPUS", str(listing))
    return lambda *lines: listing.write_text("\n".join(lines))
