"""A swarm that can reach only a mirror with TLS and a login, which `up` fills. The tests run in order."""

from types import SimpleNamespace

import pytest

from .. import packages
from ..hosts import LAPTOP, checks
from ..hosts.checks import hosts_project
from ..registry import Internet, PrivateRegistry, busybox_layer, torch_layer

MIRROR = f"{LAPTOP}:5443"
IMAGE, PATH = "team/torch:1", "hub/team/torch"


def publish(internet, edition):
    env = [f"PATH={packages.torch_env()}/bin:/bin", f"EDITION={edition}"]
    return internet.add_for_platforms(IMAGE, [busybox_layer(), torch_layer()], Env=env)


def edition_job(**settings):
    return {"command": ["sh", "-c", "echo edition $EDITION; exec sleep 1000"], "image": IMAGE, "nodes": 2, **settings}


@pytest.fixture(scope="module")
def story(lab, tmp_path_factory):
    internet, mirror = Internet(lab.sandbox), PrivateRegistry(lab.sandbox, MIRROR)
    project = hosts_project(lab, tmp_path_factory.mktemp("project"), "closed")
    project.use_hosts("h1", "h2")
    for name in project.target["hosts"]:
        lab.hosts[name].write(f"/etc/docker/certs.d/{MIRROR}/ca.crt", mirror.ca.read_text())
    project.env |= internet.env
    project.write("ca.pem", mirror.ca.read_text())
    login = {"username": mirror.username, "password": project.secret(mirror.password)}
    project.target["docker"]["logins"] = {MIRROR: login}
    project.config["trainup:mirrors"] = {"docker.io": f"{MIRROR}/hub"}
    project.config["trainup:registries"] = [{"server": MIRROR, "ca": "ca.pem"}]
    project.jobs["long"] = edition_job(stopGrace="1s")
    yield SimpleNamespace(project=project, internet=internet, mirror=mirror, first=publish(internet, 1), **lab.hosts)
    if project.commands():
        project.destroy()
    for name in project.target["hosts"]:
        lab.hosts[name].run(["rm", "-r", "/etc/docker/certs.d"])


def said_by(project, *words, **options):
    return " ".join(project.pulumi(*words, **options).split())


def test_a_preview_reports_the_missing_image_or_the_copy_and_makes_none(story):
    said = said_by(story.project, "preview", code=None)
    assert f"{MIRROR}/{PATH}:1 is missing" in said and "trainup:fillMirrors" in said
    story.project.config["trainup:fillMirrors"] = True
    assert f"Would copy docker.io/{IMAGE} to {MIRROR}/{PATH}:1" in said_by(story.project, "preview")
    assert story.mirror.tags() == {}


def test_up_fills_the_mirror_with_all_platforms_and_the_same_digests(story):
    assert f"Copied docker.io/{IMAGE}" in story.project.up()
    assert story.mirror.tags() == {f"{PATH}:1": story.first}
    assert story.mirror.manifests(PATH) == story.internet.manifests("team/torch")
    assert len(story.mirror.manifests(PATH)) == 3


def test_a_tag_that_moves_restarts_nothing_and_a_second_up_copies_nothing(story):
    story.second = publish(story.internet, 2)
    before = story.mirror.requests("PUT"), story.h2.run(["docker", "ps", "-q"])
    story.project.assert_settled()
    assert before[0] > 0 and before[1]
    assert (story.mirror.requests("PUT"), story.h2.run(["docker", "ps", "-q"])) == before


def test_a_new_run_gets_the_moved_tag_and_an_image_that_only_a_host_has_still_runs(story):
    story.project.jobs["next"] = edition_job(command=["sh", "-c", "echo edition $EDITION"], wait="finished")
    story.h1.run(["docker", "tag", f"{MIRROR}/{PATH}:1", f"{MIRROR}/only-here:1"])
    story.project.jobs["own"] = {
        "command": "true",
        "image": f"{MIRROR}/only-here:1",
        "hosts": ["h1"],
        "wait": "finished",
    }
    assert "starts only on machines that have a copy" in " ".join(story.project.up().split())
    assert story.mirror.tags() == {f"{PATH}:1": story.second, f"{PATH}:1-was-{story.first[7:19]}": story.first}
    assert story.project.trainup("logs", "next").count("edition 2") >= 2
    assert "edition 2" not in story.project.trainup("logs", "long")


def test_with_the_internet_gone_it_trains_and_destroy_deletes_no_image(story):
    project, held = story.project, story.mirror.tags()
    story.internet.stop()
    project.jobs["long"] |= {"enabled": False, "interrupt": True}
    checks.add_mnist(project, steps=60, nodes=2, image=IMAGE, resources={"gpu": 0})
    assert "the mirror's copy is used" in project.up()
    run = project.runs()["mnist"]
    assert run["state"] == "succeeded" and run["metrics"]["accuracy"] > 0.7
    checks.assert_nowhere(project, story.mirror.password)
    project.destroy()
    assert story.mirror.tags() == held
