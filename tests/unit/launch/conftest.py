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
    return {"nodes": 2, "port": network.reserved_port(), "token": "a token of this test"}
