import errno
import fcntl
import hashlib
import io
import json
import os
import tarfile
from pathlib import Path

import pytest
from pydantic import SecretStr

from trainup.folders import scratch
from trainup.images import build_environment, crane, engine
from trainup.images.access import Access, validate
from trainup.images.crane import Crane, RegistryError
from trainup.spec.parsing import parse
from trainup.spec.problems import Refusal

HOSTS = {"kind": "swarm", "hosts": {"a": {"address": "192.0.2.11"}}}
PULLER = {"username": "puller", "password": SecretStr("planted")}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "DOCKER_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("TRAINUP_CRANE_RELEASES", (tmp_path / "releases").as_uri())


def access_of(**config):
    return Access.of(parse(config).settings, Path())


def test_the_targets_logins_serve_this_machine_too():
    docker = {"logins": {"index.docker.io": PULLER, "a.example.com": PULLER}, "insecureRegistries": ["a.example.com"]}
    own = [{"server": "A.example.com", "username": "pusher", "password": "other", "ca": "ca.pem"}]
    access = access_of(target={**HOSTS, "docker": docker}, registries=own)
    assert access.logins == {"docker.io": ("puller", "planted"), "a.example.com": ("pusher", "other")}
    assert not access.insecure and "planted" not in repr(access)
    cluster = {"kind": "kubernetes", "registries": [{"server": "https://a.example.com:2443/v2/", **PULLER}]}
    assert access_of(target=cluster).logins == {"a.example.com:2443": ("puller", "planted")}


def test_the_users_credential_store_still_serves_the_other_registries(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"credsStore": "desktop"}))
    config = Access({"a.example.com": ("u", "p")}).docker_config(["a.example.com", "docker.io"])
    assert config == {
        "auths": {"a.example.com": {"auth": "dTpw"}},
        "credHelpers": {"a.example.com": "", "https://index.docker.io/v1/": "desktop"},
    }


def test_a_builds_proxies_come_from_its_args_then_from_docker_then_from_this_machine(tmp_path, monkeypatch):
    here, there = "unix:///run/docker.sock", "ssh://192.0.2.11"
    variables = {"DOCKER_CONFIG": str(tmp_path), "HTTPS_PROXY": "http://ann:a%40b@example.com", "no_proxy": "a"}
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr("sys.platform", "linux")
    found = build_environment.proxies(here, {})
    assert found == {"Https_Proxy": "http://ann:a%40b@example.com", "No_Proxy": "a"}
    assert build_environment.passwords(found) == ["a%40b", "a@b"]
    assert build_environment.proxies(here, {"https_proxy": ""}) == {"No_Proxy": "a"}
    assert build_environment.proxies(there, {}) == {}
    written = {"default": {"httpProxy": "http://192.0.2.1"}, there: {"allProxy": "socks5://192.0.2.2"}}
    (tmp_path / "config.json").write_text(json.dumps({"proxies": written}))
    assert build_environment.proxies(here, {}) == {"Http_Proxy": "http://192.0.2.1"}
    assert build_environment.proxies(there, {}) == {"All_Proxy": "socks5://192.0.2.2"}


def test_a_silent_engine_is_given_up_on(tmp_path, monkeypatch):
    (program := tmp_path / "docker").write_text("#!/bin/sh\nexec sleep 5\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/docker.sock")
    monkeypatch.setattr(engine, "_PATIENCE", 0.05)
    with pytest.raises(Refusal, match="has not answered"):
        engine.Engine.find()


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ({"fillMirrors": "true"}, "there are no mirrors"),
        ({"fillMirrors": "sometimes"}, "must be true or false"),
        ({"registries": {"a.example.com": {}}}, "must be a list"),
        ({"registries": [{"server": "https://a.example.com"}]}, "no scheme"),
        ({"registries": [{"server": "a.example.com", "username": "u"}]}, "half a login"),
        ({"registries": [{"server": "a.example.com", "insecur": True}]}, "Did you mean insecure?"),
        ({"registries": [{"server": "a.example.com"}] * 2}, "listed twice"),
        ({"registries": [{"server": "a.example.com", "ca": "absent.pem"}]}, "cannot be read"),
        ({"registries": [{"server": "a.example.com", "ca": "notes.txt"}]}, "no certificate"),
    ],
)
def test_wrong_settings_are_named(tmp_path, config, complaint):
    (tmp_path / "notes.txt").write_text("no key here\n")
    parsed = parse(config)
    [problem] = [*parsed.problems, *validate(parsed.settings, tmp_path)]
    assert complaint in str(problem)


def test_a_folder_that_a_killed_process_left_is_removed_and_one_in_use_is_not(tmp_path):
    with scratch(tmp_path) as in_use:
        (left := in_use.with_name("trainup-scratch-left")).mkdir()
        for folder in (in_use, left):
            os.utime(folder, (0, 0))
        with scratch(tmp_path):
            assert in_use.exists() and not left.exists()
    assert list(in_use.parent.iterdir()) == []


def test_where_there_are_no_locks_no_folder_is_taken_for_left(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with scratch(tmp_path) as in_use:
        os.utime(in_use, (0, 0))
        with scratch(tmp_path):
            assert in_use.exists()


def test_a_silent_registry_is_given_up_on(tmp_path):
    (program := tmp_path / "crane").write_text("#!/bin/sh\nexec sleep 600\n")
    program.chmod(0o755)
    with pytest.raises(RegistryError, match="no answer") as raised:
        Crane(Access(), program).digest("example.com/team/torch", 0.05)
    assert raised.value.fault == "unreachable"


def test_crane_is_downloaded_and_after_a_failure_only_for_those_who_insist(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "empty"))
    with pytest.raises(Refusal, match="Put crane on PATH"):
        crane.find_or_fetch(insist=False)
    (release := tmp_path / "releases" / crane.DOWNLOADED).mkdir(parents=True)
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("crane"), io.BytesIO())
    names = [f"go-containerregistry_{each}_{cpu}.tar.gz" for each in ("Linux", "Darwin") for cpu in ("x86_64", "arm64")]
    for name in names:
        (release / name).write_bytes(packed.getvalue())
    digest = hashlib.sha256(packed.getvalue()).hexdigest()
    (release / "checksums.txt").write_text("".join(f"{digest}  {name}\n" for name in names))
    with pytest.raises(Refusal, match="not installed"):
        crane.find_or_fetch(insist=False)
    assert crane.find_or_fetch() == crane.CRANE.find() == tmp_path / "trainup/crane/crane"
