"""A build gets the logins and proxies that `docker build` would, whatever else is installed on the laptop."""

import base64
import json
import os
import sys

import pytest

from ..hosts import LAPTOP
from ..registry import PrivateRegistry, busybox_layer
from ..sandbox import Sandbox
from ..scenarios import Lab
from . import add_engine, docker

BUILD = """
import json, sys
from pathlib import Path
from trainup.images import builds
from trainup.images.access import Access
from trainup.images.building import Builder
from trainup.spec.images import Image

build = builds.read("it", Image(context="context"), Path.cwd(), lambda _: False)
builder = Builder(build, {}, Access(json.load(sys.stdin)), lambda _: None, print)
source = builder.for_hosts(set())
print(source.work, build.local_name, source.carry_out())
"""
EMPTY_STORE = "[ $1 = list ] && echo {} && exit; echo credentials not found in native keychain; exit 1"
BROKEN_STORE = "echo 'Cannot autolaunch D-Bus without X11'; exit 1"


@pytest.fixture(scope="module")
def lab():
    with Sandbox("laptop") as laptop:
        laptop.run(["mount", "-t", "tmpfs", "tmpfs", "/run"])
        # On 127.0.0.1, Docker would not use TLS.
        laptop.run(["ip", "address", "add", LAPTOP, "dev", "lo"])
        lab = Lab(laptop, {}, f"{LAPTOP}:5001/base:1")
        lab.registry = PrivateRegistry(laptop, f"{LAPTOP}:5001")
        lab.registry.add("base:1", [busybox_layer()], Env=["PATH=/bin"])
        add_engine(lab, authority=lab.registry.ca)
        yield lab


@pytest.fixture
def build(lab, tmp_path):
    """Returns what it said, and in the last line: the work that was needed, the image's name and its content."""
    (tmp_path / "context").mkdir()

    def run(steps, store, logins=(), **config):
        (tmp_path / "context/Dockerfile").write_text(f"FROM {lab.image}\n{steps}\n")
        (tmp_path / "config.json").write_text(json.dumps(config))
        for name in ("pass", "secretservice"):
            (helper := tmp_path / f"docker-credential-{name}").write_text(f"#!/bin/sh\n{store}\n")
            helper.chmod(0o755)
        env = lab.environment() | {"DOCKER_CONFIG": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache")}
        env["PATH"] += f"{os.pathsep}{tmp_path}"
        return lab.sandbox.run([sys.executable, "-c", BUILD], cwd=tmp_path, env=env, input=json.dumps(dict(logins)))

    return run


def stacks_login(lab):
    return {lab.registry.address: [lab.registry.username, lab.registry.password]}


def test_a_credential_helper_on_path_does_not_blank_the_stacks_login(lab, build):
    assert "built trainup.internal/it:" in build("RUN touch /first", EMPTY_STORE, stacks_login(lab))


@pytest.mark.extended
def test_nor_does_a_broken_one_spoil_that_of_docker_login(lab, build):
    docker(lab, "builder", "prune", "--all", "--force")
    login = base64.b64encode(f"{lab.registry.username}:{lab.registry.password}".encode()).decode()
    said = build("RUN touch /second", BROKEN_STORE, auths={lab.registry.address: {"auth": login}})
    assert "built trainup.internal/it:" in said


def test_the_steps_get_the_proxy_and_nothing_keeps_it(lab, build, tmp_path):
    def through(proxy):
        steps = "ARG http_proxy\nARG HTTP_PROXY\nRUN printf '\\374 via %s\\n' $http_proxy"
        said = build(steps, EMPTY_STORE, stacks_login(lab), proxies={"default": {"httpProxy": proxy}})
        return said, said.splitlines()[-1].split()

    said, (_, name, content) = through("http://ann:heron%4042@192.0.2.1:3128")
    assert "via http://ann:[secret]@192.0.2.1:3128" in said
    docker(lab, "save", "--output", tmp_path / "image.tar", name)
    assert [file for file in tmp_path.rglob("*") if file.is_file() and b"heron" in file.read_bytes()] == [
        tmp_path / "config.json"
    ]
    assert through("http://192.0.2.2:3128")[1] == ["None", name, content]
