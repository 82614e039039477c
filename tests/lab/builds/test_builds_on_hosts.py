"""Images built on the laptop's real dockerd, and run on two hosts. The tests run in order, on one stack."""

import json
import re
import tarfile
from contextlib import contextmanager
from urllib.parse import quote

import pytest

from ..hosts import LAPTOP, PLANS, REGISTRY, checks, start
from ..hosts.checks import hosts_project
from ..registry import PrivateRegistry
from . import add_engine, docker, package_mirrors
from .private_mirror import PASSWORD

REPORT = """\
import json, os, shutil, labextra
found = {"answer": labextra.ANSWER, "pdsh": bool(shutil.which("pdsh")), "sshd": os.path.exists("/usr/sbin/sshd")}
found["app"] = sorted(os.listdir("/app")) if os.path.isdir("/app") else None
if os.environ["PET_NODE_RANK"] == "0":
    json.dump(found, open(os.environ["TRAINUP_OUTPUT"] + "/metrics.json", "w"))
"""


@pytest.fixture(scope="module")
def lab():
    with start("containers", PLANS[:2]) as lab:
        add_engine(lab)
        lab.private = PrivateRegistry(lab.sandbox, f"{LAPTOP}:5001")
        lab.mirrors = package_mirrors.serve(lab.sandbox, f"{LAPTOP}:8443", lab.private.ca.parent)
        lab.registry.add("library/debian:12", [package_mirrors.debian_layer()], Env=["PATH=/usr/sbin:/usr/bin"])
        yield lab


def with_recipe(lab, folder, stack="lab", **recipe):
    project = hosts_project(lab, folder, stack)
    project.write("report/report.py", REPORT)
    mirrors = {key: value if key == "ca" else project.secret(value) for key, value in lab.mirrors.items()}
    project.images = project.config["trainup:images"] = {}
    project.images["mine"] = {"base": "debian:12", "pip": "labextra", "mirrors": mirrors, **recipe}
    project.jobs["j"] = job("mine", nodes=2)
    return project


def job(image, **settings):
    return {"command": "python3 report.py", "code": "report", "image": image, "wait": "finished", **settings}


@pytest.fixture(scope="module")
def project(lab, tmp_path_factory):
    return with_recipe(lab, tmp_path_factory.mktemp("project"), ssh=True, registry=f"{REGISTRY}/team")


@contextmanager
def no_engine(project):
    """Whatever works in here has built nothing, and has taken nothing from the laptop's Docker."""
    engine, project.env["DOCKER_HOST"] = project.env["DOCKER_HOST"], "unix:///run/nothing.sock"
    yield
    project.env["DOCKER_HOST"] = engine


def built(listing) -> list[str]:
    return sorted(name for name in listing.split() if "/team/" in name or name.startswith("trainup.internal/"))


def on_laptop(lab):
    return built(docker(lab, "images", "--format={{.Repository}}:{{.Tag}}"))


def on_host(host):
    return built(host.run(["docker", "images", "--format={{.Repository}}:{{.Tag}}"]))


def test_a_recipe_is_built_and_pushed_once_and_a_job_imports_its_package(lab, project):
    assert f"images.mine: it will be built and pushed to {REGISTRY}/team/mine:" in project.preview()
    assert (on_laptop(lab), lab.registry.requests("PUT")) == ([], 0)

    project.up()

    assert project.runs()["j"]["metrics"] == {"answer": 42, "pdsh": True, "sshd": True, "app": None}
    assert len([name for name in lab.registry.tags() if name.startswith("team/mine:")]) == 1
    pushes = lab.registry.requests("PUT")
    with no_engine(project):
        project.up("--refresh", "--expect-no-changes")
    assert lab.registry.requests("PUT") == pushes > 0


def test_no_login_certificate_or_host_key_is_in_the_image_or_the_state(lab, project):
    file = lab.sandbox.folder / "image.tar"
    docker(lab, "save", "--output", file, on_laptop(lab)[0])
    secrets = [PASSWORD, quote(PASSWORD, safe="")]
    whole, names = file.read_bytes(), set()
    with tarfile.open(file) as image:
        for layer in json.load(image.extractfile("manifest.json"))[0]["Layers"]:
            with tarfile.open(fileobj=image.extractfile(layer)) as files:
                names |= set(files.getnames())

    assert {"etc/ssh/moduli", "usr/bin/pdsh"} <= names
    assert b"ANSWER = 42" in whole
    assert [name for name in names if "ssh_host_" in name] == []
    assert [text for text in (*secrets, lab.private.ca.read_text().split()[3]) if text.encode() in whole] == []
    assert list(lab.sandbox.path("/dev/shm").glob("trainup-*")) == []
    checks.assert_nowhere(project, *secrets)


def test_with_no_registry_the_hosts_get_it_over_ssh_once(lab, project):
    project.images["mine"] |= {"ssh": False, "registry": None}
    pushes = lab.registry.requests("PUT")

    said = project.up()

    assert "images.mine: built in" in said
    assert all(f"loading it onto {host} over SSH" in said for host in ("h1", "h2"))
    assert project.runs()["j"]["metrics"] == {"answer": 42, "pdsh": False, "sshd": False, "app": None}
    first = project.runs()["j"]
    with no_engine(project):
        project.assert_settled()
        project.jobs["j"]["run"] = 2
        assert "images.mine" not in project.up()
    assert project.runs()["j"]["state"] == "succeeded"
    assert (project.runs()["j"]["id"] != first["id"], project.runs()["j"]["release"]) == (True, first["release"])
    assert lab.registry.requests("PUT") == pushes


@pytest.mark.extended
def test_a_dockerfile_gets_its_arguments_its_context_and_the_mirror(lab, project):
    lines = ["ARG V=11", "FROM debian:$V AS wanted", "ARG NOTE", "COPY app /app", 'RUN touch "/app/$NOTE"']
    lines += ["ENV PYTHONPATH=/app PYTHONDONTWRITEBYTECODE=1", "FROM wanted", "RUN false"]
    files = {"Dockerfile": "\r\n".join(lines), ".dockerignore": "**/*.log", "app/labextra.py": "ANSWER = 7"}
    for name, text in {**files, "app/big.log": ""}.items():
        project.write(f"docker/{name}", text)
    project.images["own"] = {"context": "docker", "args": {"V": 12, "NOTE": "a $b 'c'"}, "target": "wanted"}
    project.jobs["own"] = job("own", hosts=["h2"])

    project.up()

    assert project.runs()["own"]["metrics"]["app"] == ["a $b 'c'", "labextra.py"]
    assert [name for name in on_host(lab.hosts["h1"]) if "/own:" in name] == []
    assert f"#   FROM {REGISTRY}/library/debian:12 AS wanted" in project.trainup("render")
    project.write("docker/app/big.log", "more")
    project.assert_settled()


@pytest.mark.extended
def test_an_edit_leaves_a_running_job_alone_and_so_does_a_build_that_fails(lab, project):
    h1 = lab.hosts["h1"]
    project.jobs["j"] = {"command": "sleep 3000", "image": "mine", "hosts": ["h1"]}
    project.up()
    running, images = h1.run(["docker", "ps", "-q"]), on_laptop(lab)

    project.images["mine"]["pip"] = "labextra no-such-package"
    assert "held back" in project.up("--expect-no-changes")
    project.jobs["j"]["interrupt"] = True
    said = project.refused_early()
    with no_engine(project):
        assert "images.mine: Docker does not answer" in project.refused_early()

    assert "images.mine: the build failed:" in said
    assert "No matching distribution found for no-such-package" in said
    assert "Check the package's name" in said
    assert (h1.run(["docker", "ps", "-q"]), on_laptop(lab)) == (running, images)
    checks.assert_nowhere(project, PASSWORD, quote(PASSWORD, safe=""))


def test_destroy_needs_no_docker_here_and_deletes_no_image(lab, project):
    def everywhere():
        return on_laptop(lab), lab.registry.tags(), [on_host(host) for host in lab.hosts.values()]

    before = everywhere()
    with no_engine(project):
        project.destroy()
    assert everywhere() == before
    assert all(before[2])


@pytest.mark.extended
def test_a_private_registry_that_the_engine_does_not_trust_gives_the_base_and_takes_the_image(lab, tmp_path):
    private, project = lab.private, with_recipe(lab, tmp_path, registry=f"{lab.private.address}/team", revision=2)
    private.add("library/debian:12", [package_mirrors.debian_layer()], Env=["PATH=/usr/bin"])
    login = {"username": private.username, "password": project.secret(private.password)}
    project.config["trainup:mirrors"] = {"docker.io": private.address}
    project.target["docker"]["logins"] = {private.address: login}
    for host in lab.hosts.values():
        host.write(f"/etc/docker/certs.d/{private.address}/ca.crt", private.ca.read_text())
    assert "give the registry its ca" in project.refused_early()

    project.config["trainup:registries"] = [{"server": private.address, "ca": str(private.ca)}]
    project.up()

    assert project.runs()["j"]["metrics"]["answer"] == 42
    assert [name for name in private.tags() if name.startswith("team/mine:")]
    checks.assert_nowhere(project, private.password)
    project.destroy()


@pytest.mark.extended
def test_promotion_runs_the_bytes_that_were_tested_and_never_builds_anew(lab, tmp_path):
    staging = with_recipe(lab, tmp_path / "staging", "staging", revision=3)
    staging.use_hosts("h1")
    staging.jobs["j"]["nodes"] = 1
    staging.up()
    [name] = re.findall(r"loaded over SSH as (\S+):", staging.trainup("render"))
    prod = with_recipe(lab, tmp_path / "prod", "prod", revision=3)
    prod.use_hosts("h2")
    prod.jobs["j"]["nodes"] = 1
    prod.env["PULUMI_BACKEND_URL"] = staging.env["PULUMI_BACKEND_URL"]
    prod.run("pulumi", "stack", "init", "prod")
    prod.config["trainup:promoteFrom"] = "staging"
    prod.config["trainup:mirrors"]["trainup.internal"] = f"{REGISTRY}/prod"

    prod.images["mine"]["revision"] = 4
    assert "image was mine:" in prod.up(code=None)
    prod.images["mine"]["revision"] = 3
    with no_engine(prod):
        assert "a new build would not be what was tested" in " ".join(prod.up(code=None).split())
    said = prod.up()
    with no_engine(prod):
        prod.jobs["j"]["run"] = 2
        prod.up()

    assert f"images.mine: pushed to {REGISTRY}/prod/mine:" in said
    pulled = lab.hosts["h2"].run(["docker", "images", "-q", "--no-trunc", f"{REGISTRY}/prod/mine"])
    assert pulled == lab.hosts["h1"].run(["docker", "images", "-q", "--no-trunc", name])
    prod.destroy()
    staging.destroy()
