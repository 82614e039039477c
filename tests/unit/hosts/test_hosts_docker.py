"""What a user without root is told about Docker. No engine is asked."""

import pytest

from trainup.node.provision import docker, images, nvidia, parts
from trainup.node.system import HostError

NO_SUDO = "sudo is turned off in the settings"


@pytest.fixture
def socket(tmp_path, monkeypatch):
    """Docker is installed, and does not answer this user."""
    monkeypatch.setattr(docker, "SOCKET", str(tmp_path / "docker.sock"))
    monkeypatch.setattr(docker, "PATH", str(tmp_path / "daemon.json"))
    monkeypatch.setattr(docker, "info", lambda: None)
    monkeypatch.setattr(docker, "_installed", lambda: True)
    monkeypatch.setattr(nvidia, "gpus", list)
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    monkeypatch.setattr("os.access", lambda path, mode: False)
    return tmp_path / "docker.sock"


def obstacle():
    request = {"owner": "demo/dev/docker (ann)", "settings": {}, "noRoot": NO_SUDO}
    return parts.perform({"0": {"kind": "docker", "do": "inspect", "request": request}})["0"]["obstacle"]


def test_a_socket_that_the_user_may_not_use_is_not_taken_for_a_stopped_engine(socket):
    socket.touch()
    message, remedy = obstacle()
    assert message == f"Using Docker needs root, but {NO_SUDO}."
    assert "the group docker" in remedy
    with pytest.raises(HostError) as refused:
        images.Client({"sudo": False})
    assert (refused.value.message, refused.value.remedy) == (message, remedy)


def test_an_engine_with_no_socket_is_not_running(socket):
    assert "Docker is not running" in obstacle()[0]
