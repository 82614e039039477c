"""What a host is given so that it is ready after a boot."""

import pytest

from trainup.node import system
from trainup.node.launch.workers import gpus
from trainup.node.provision import ledger, mount, swarm_gpus

NFS = {"server": "nas", "path": "/export", "mount": "/data", "options": []}


@pytest.mark.parametrize(("has_autofs", "option"), [(True, "automount"), (False, "before=docker.service")])
def test_a_share_is_mounted_on_first_use_only_where_the_kernel_can(tmp_path, monkeypatch, has_autofs, option):
    monkeypatch.setattr(mount, "_AUTOFS", str(tmp_path if has_autofs else tmp_path / "missing"))
    assert mount.fstab_line(NFS, "nfs") == f"nas:/export /data nfs _netdev,nofail,x-systemd.{option} 0 0"


@pytest.fixture
def entry(tmp_path, monkeypatch):
    monkeypatch.setattr(ledger, "FILE", tmp_path / "state/ledger.json")
    monkeypatch.setattr(swarm_gpus, "PATH", str(tmp_path / "config.toml"))
    monkeypatch.setattr(swarm_gpus, "AT_BOOT", str(tmp_path / "tmpfiles.d/trainup.conf"))
    monkeypatch.setattr(system, "has_systemd", lambda: True)
    return tmp_path / "tmpfiles.d/trainup.conf"


def request(owner="a", no_root=None):
    return {"owner": owner, "resource": "gpu", "noRoot": no_root}


def test_the_folder_of_gpu_claims_is_made_at_boot_until_the_last_stack_goes(entry, tmp_path, monkeypatch):
    monkeypatch.delenv("TRAINUP_GPU_LOCKS", raising=False)
    for owner in "ab":
        swarm_gpus.apply(request(owner))
    swarm_gpus.remove(request("a"))
    assert f"d {gpus.locks()} 1777 root root -" in entry.read_text().splitlines()
    assert swarm_gpus.differences(request("b")) == []
    swarm_gpus.remove(request("b"))
    assert list(tmp_path.iterdir()) == []


def test_a_missing_entry_matters_only_with_root_and_systemd(entry, monkeypatch):
    swarm_gpus.apply(request())
    entry.unlink()
    assert swarm_gpus.differences(request()) == [f"{entry} lacks the line for /tmp/trainup-gpu-locks"]
    swarm_gpus.check(request(no_root="sudo is off"))
    assert swarm_gpus.differences(request(no_root="sudo is off")) == []
    monkeypatch.setattr(system, "has_systemd", lambda: False)
    swarm_gpus.apply(request())
    assert swarm_gpus.differences(request()) == [] and not entry.exists()
