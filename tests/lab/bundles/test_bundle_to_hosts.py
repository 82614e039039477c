"""Bundles bring hosts up that have no source of packages, wheels or images."""

import copy
import mmap

import pytest

from trainup.node.provision.packages import BUNDLED

from .. import hosts
from . import DISTRIBUTION, far_side, index_of, near_side, python_image, switch_off_the_mirrors, timed

TOKEN = "planted-token-4c1d"
SUM = """
import json, os, pathlib, labextra, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.all_reduce(total := torch.tensor([labextra.ANSWER]))
if dist.get_rank() == 0:
    metrics = {"sum": total.item(), "token": len(os.environ["TOKEN"]), "text": open("/data/in/text").read()}
    pathlib.Path(os.environ["TRAINUP_OUTPUT"], "metrics.json").write_text(json.dumps(metrics))
dist.barrier()
dist.destroy_process_group()
"""


@pytest.fixture(scope="module")
def lab():
    with hosts.start("cpu-hosts", [hosts.PLANS[0], hosts.PLANS[2]]) as started:
        switch_off_the_mirrors(started)
        yield started


@pytest.fixture
def target(lab):
    target = copy.deepcopy(lab.config["trainup:target"])
    del target["defaults"]["python"]
    return target


def has(host, package):
    return host.succeeds(["sh", "-c", "dpkg-query -Wf '${db:Status-Status}' \"$0\" | grep -qx installed", package])


def assert_no_files_are_left(lab):
    for host in lab.hosts.values():
        assert not host.run(["find", "/home", "-name", BUNDLED, "-type", "d", "-o", "-name", "*.deb"])


def test_a_bundle_brings_a_bare_host_its_packages_and_wheels(lab, target, tmp_path):
    bundle, bare = tmp_path / "dev.tar", lab.hosts["h3"]
    job = {"script": "code/sum.py", "requirements": "requirements.txt", "nodes": 2, "wait": "finished"}
    volume = {"mount": "/data", "server": "h3", "files": {"in": "data"}}
    # Root installs the packages, and cannot read them where they arrive.
    bare.squash_root("/srv/nfs", "/home/exported")
    target["hosts"]["h3"]["workDir"] = "/srv/nfs"
    with near_side(lab, tmp_path, with_packages=True) as (near, _):
        near.create({"sum": job}, target=target, volumes={"data": volume})
        for name, text in {"code/sum.py": SUM, "requirements.txt": "labextra\n", "data/text": "carried"}.items():
            near.write(name, text)
        near.write("code/.env", f"TOKEN={TOKEN}\n")
        near.pulumi("config", "set", "--secret", "--path", "trainup:overrides.sum.env.TOKEN", TOKEN)
        encrypted = (near.folder / "Pulumi.dev.yaml").read_text().partition("secure: ")[2].split()[0]
        timed(near.trainup, "bundle", "create", str(bundle), "--distribution", DISTRIBUTION)
    with bundle.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        assert [content.find(secret.encode()) for secret in (TOKEN, encrypted)] == [-1, -1]
    bare.run(["sh", "-c", "dpkg --purge $(dpkg-query -Wf '${Package} ' 'python3.*-venv')"])
    assert not has(bare, "samba") and not has(bare, "python3-venv") and not has(lab.hosts["h1"], "rclone")

    far = far_side(lab, bundle, SSH_AUTH_SOCK=hosts.AGENT)
    assert "overrides.sum.env.TOKEN: this secret was left out" in far.refused()
    far.pulumi("config", "set", "--secret", "--path", "trainup:overrides.sum.env.TOKEN", "four")
    timed(far.up)
    assert far.runs()["sum"]["metrics"] == {"sum": 84, "token": 4, "text": "carried"}
    assert has(bare, "samba") and has(bare, "python3-venv")
    assert_no_files_are_left(lab)

    far.trainup("bundle", "load", str(bundle))
    far.assert_settled()
    far.destroy()


@pytest.mark.extended
def test_a_bundle_brings_docker_and_an_image_where_there_is_no_registry(lab, target, tmp_path):
    bundle, bare = tmp_path / "dev.tar", lab.hosts["h3"]
    bare.give_gpus(1)
    target |= {"runtime": "docker", "hosts": {"h3": target["hosts"]["h3"]}}
    command = ["python", "-c", "import os; print('in a container:', os.path.exists('/.dockerenv'))"]
    job = {"image": "team/python:3", "command": command, "resources": {"gpu": 0}, "wait": "finished"}
    with near_side(lab, tmp_path, with_packages=True) as (near, internet):
        layers, config = python_image()
        digest = internet.add_for_platforms("team/python:3", layers, **config)
        near.create({"hello": job}, target=target)
        timed(near.trainup, "bundle", "create", str(bundle), "-d", DISTRIBUTION)
        assert index_of(near, bundle)["images"]["docker.io/team/python:3"]["digest"] == digest
    assert not has(bare, "docker.io")

    far = far_side(lab, bundle, SSH_AUTH_SOCK=hosts.AGENT)
    assert "loading it from the bundle onto h3" in timed(far.up)
    assert "in a container: True" in far.trainup("logs", "hello")
    assert has(bare, "docker.io") and has(bare, "nvidia-container-toolkit")
    assert_no_files_are_left(lab)

    far.set(overrides={"hello": {"run": 2}})
    assert "loading it" not in far.up()
    assert far.runs()["hello"]["state"] == "succeeded"
    far.destroy()
