"""The stand-in for pulumi-docker is as unkind as the real provider, under the real engine."""

import json
import re
import sys

import pytest

from .. import command_stand_in, docker_stand_in
from ..registry import Registry, busybox_layer
from ..sandbox import Sandbox
from ..scenarios import Lab
from . import ENGINE, add_engine, docker

pytestmark = pytest.mark.extended
REGISTRY = "127.0.0.1:5000"
PROGRAM = """\
import json, pulumi, pulumi_docker as docker
given = json.load(open("given.json"))
options = pulumi.ResourceOptions(provider=docker.Provider("engine", host=given.pop("host")))
made = getattr(docker, given.pop("type"))("it", **given, opts=options)
pulumi.export("digest", made.repo_digest)
"""


@pytest.fixture(scope="module")
def lab():
    if command_stand_in.real_plugin_installed(docker_stand_in.PLUGIN):
        pytest.skip("the real plugin is installed")
    with Sandbox("laptop") as laptop:
        laptop.run(["mount", "-t", "tmpfs", "tmpfs", "/run"])
        lab = Lab(laptop, {}, f"{REGISTRY}/base:1")
        lab.registry = Registry(laptop, REGISTRY)
        lab.registry.add("base:1", [busybox_layer()], Env=["PATH=/bin"])
        add_engine(lab)
        yield lab


@pytest.fixture
def pulumi(lab, tmp_path):
    (context := tmp_path / "context").mkdir()
    runtime = {"name": "python", "options": {"virtualenv": sys.prefix}}
    (tmp_path / "Pulumi.yaml").write_text(json.dumps({"name": "p", "runtime": runtime}))
    (tmp_path / "__main__.py").write_text(PROGRAM)
    env = lab.environment() | {"PULUMI_BACKEND_URL": f"file://{tmp_path}", "PULUMI_CONFIG_PASSPHRASE": "p"}
    env |= {"DOCKER_CONFIG": str(tmp_path), "PATH": f"{env['PATH']}:{tmp_path}"}
    lab.sandbox.run(["pulumi", "stack", "init", "s"], cwd=tmp_path, env=env)

    def run(verb, step="true", build=(), whole=None, **inputs):
        (context / "Dockerfile").write_text(f"FROM {lab.image}\nRUN {step}\n")
        usual = {"context": str(context), "dockerfile": str(context / "Dockerfile"), "network": "host"}
        build = usual | {"platform": "linux/amd64", "builder_version": "BuilderBuildKit"} | dict(build)
        given = whole or {"type": "Image", "image_name": f"{REGISTRY}/it:1", "build": build} | inputs
        (tmp_path / "given.json").write_text(json.dumps({"host": ENGINE} | given))
        words = [verb] if verb == "preview" else [verb, "--yes", "--skip-preview"]
        return lab.sandbox.run(["sh", "-c", 'pulumi "$@" 2>&1; :', "-", *words], cwd=tmp_path, env=env)

    return run


def test_a_preview_builds_nothing_a_change_builds_again_and_a_deletion_deletes_nothing(lab, pulumi, tmp_path):
    assert "to create" in pulumi("preview")
    assert "/it" not in docker(lab, "images")

    assert f"{REGISTRY}/it@" in (said := pulumi("up"))
    assert lab.registry.tags()["it:1"] in said
    (tmp_path / "context/new").write_text("")
    assert "1 updated" in (said := pulumi("up", skip_push=True))
    assert docker(lab, "inspect", "-f{{.Id}}", f"{REGISTRY}/it:1").strip() in said

    assert "deleted" in pulumi("destroy")
    assert "it:1" in lab.registry.tags()
    assert "/it" in docker(lab, "images")


def test_even_a_preview_needs_the_engine(pulumi):
    assert "failed to connect to any docker daemon" in pulumi("preview", host="unix:///run/nothing.sock")


def test_a_failed_steps_output_is_not_in_the_error(pulumi):
    diagnostics = pulumi("up", step="echo $((6000 + 421)); false").partition("Diagnostics:")[2]
    assert "error reading build output" in diagnostics
    assert "6421" not in diagnostics


def test_it_stops_at_short_names_and_at_links_to_nowhere(pulumi, tmp_path):
    assert "fully qualified" in pulumi("preview", image_name="team/it:1")
    (tmp_path / "context/link").symlink_to("nowhere")
    assert "could not evaluate symlink" in pulumi("preview")


def test_what_it_does_not_implement_is_refused(pulumi):
    said = pulumi("preview", build={"add_hosts": ["a:192.0.2.1"]}, registry={"server": REGISTRY})
    for name in ("build.addHosts", "registry"):
        assert re.search(rf"{name}.*the stand-in does not implement", said)
    assert "does not implement this type" in pulumi("preview", whole={"type": "RemoteImage", "name": "a"})


def test_it_passes_on_no_proxy_and_takes_a_helper_on_path_for_the_store(pulumi, tmp_path):
    config = {"auths": {REGISTRY: {"auth": "dTpw"}}, "proxies": {"default": {"httpProxy": "http://192.0.2.1"}}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert f"{REGISTRY}/it@" in pulumi("up", step=r"printf '\374\n'; test -z $http_proxy")
    for name in ("pass", "secretservice"):
        (helper := tmp_path / f"docker-credential-{name}").write_text("#!/bin/sh\nexit 1\n")
        helper.chmod(0o755)
    assert "error listing credentials" in pulumi("up")
