"""The real crane against real registries: one open, and one with TLS from a private authority and a login."""

import json
from dataclasses import replace

import pytest

from trainup.images.access import Access
from trainup.images.crane import Crane, RegistryError

from . import packages
from .registry import PrivateRegistry, Registry, busybox_layer
from .sandbox import Sandbox

# Not a private address, for which crane would try plain HTTP unasked.
HOST = "192.0.2.1"
OPEN, PRIVATE = f"{HOST}:5000", f"{HOST}:5443"


@pytest.fixture(scope="module")
def box():
    with Sandbox("registries") as box:
        box.run(["ip", "address", "add", f"{HOST}/32", "dev", "lo"])
        yield box


@pytest.fixture(scope="module")
def source(box):
    return Registry(box, OPEN)


@pytest.fixture(scope="module")
def mirror(box):
    return PrivateRegistry(box, PRIVATE)


@pytest.fixture
def crane(box, mirror, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("DOCKER_CONFIG", "XDG_CACHE_HOME", "HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"):
        monkeypatch.delenv(name, raising=False)
    inside = tmp_path / "crane"
    enter = f"nsenter --target {box.pid} --net {packages.tools()}/crane"
    inside.write_text(f'#!/bin/sh\necho "$@" >>{tmp_path}/arguments\nexec {enter} "$@"\n')
    inside.chmod(0o755)
    access = Access({PRIVATE: (mirror.username, mirror.password)}, {PRIVATE: mirror.ca}, frozenset([OPEN]))
    return Crane(access, inside)


def fault(crane, image, **changes):
    with pytest.raises(RegistryError) as raised:
        replace(crane, access=replace(crane.access, **changes)).digest(image)
    return raised.value.fault


def test_a_copy_keeps_the_digest_and_every_platform(crane, source, mirror, tmp_path):
    whole = source.add_for_platforms("team/both:1", [busybox_layer()])
    single = source.add("team/single:1", [busybox_layer()])
    assert not crane.digest(f"{PRIVATE}/team/both:1")
    crane.copy(f"{OPEN}/team/both:1", f"{PRIVATE}/team/both:1")
    crane.copy(f"{OPEN}/team/single@{single}", f"{PRIVATE}/team/single@{single}")
    crane.copy(f"{PRIVATE}/team/both:1", f"{PRIVATE}/again:1")
    assert mirror.tags() == {"team/both:1": whole, "again:1": whole}
    assert crane.digest(f"{PRIVATE}/team/both:1") == whole
    for cpu in ("amd64", "arm64"):
        part = f"{PRIVATE}/again@{source.tags()[f'team/both:1-{cpu}']}"
        assert json.loads(crane.run(["config", part], [part]))["architecture"] == cpu
    assert crane.digest(f"{PRIVATE}/team/single@{single}")
    calls = (tmp_path / "arguments").read_text().splitlines()
    assert not [call for call in calls if mirror.password in call or (PRIVATE in call and "--insecure" in call)]


def test_each_fault_is_told_from_the_others(crane, source, mirror):
    assert crane.digest(f"{OPEN}/nothing:1") is None
    assert fault(crane, f"{PRIVATE}/any:1", logins={}) == "denied"
    assert fault(crane, f"{PRIVATE}/any:1", logins={PRIVATE: (mirror.username, "wrong")}) == "denied"
    assert fault(crane, f"{PRIVATE}/any:1", authorities={}) == "untrusted"
    assert fault(crane, f"{OPEN}/any:1", insecure=frozenset()) == "untrusted"
    source.stop()
    assert fault(crane, f"{OPEN}/any:1") == "unreachable"
    source.start()


def test_the_users_docker_config_is_honoured_and_the_stacks_login_wins(crane, mirror, tmp_path):
    digest = mirror.add("own:1", [busybox_layer()])
    (certificates := tmp_path / ".docker/certs.d" / PRIVATE).mkdir(parents=True)
    (certificates / "ca.crt").write_bytes(mirror.ca.read_bytes())
    config = tmp_path / ".docker/config.json"
    config.write_text(json.dumps({"auths": crane.access.docker_config([PRIVATE])["auths"]}))
    assert Crane(Access(), crane.program).digest(f"{PRIVATE}/own:1") == digest
    config.write_text(json.dumps({"credsStore": "absent", "auths": {PRIVATE: {}}}))
    assert crane.digest(f"{PRIVATE}/own:1") == digest
