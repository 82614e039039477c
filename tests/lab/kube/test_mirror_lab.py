"""A cluster whose mirror, with TLS and a login, starts empty and is filled by `up`."""

from contextlib import contextmanager

import pytest

from tests.support import project_in, until

from .. import kube, packages
from ..registry import Internet, PrivateRegistry, busybox_layer, torch_layer
from . import images, scripts, users
from .node import ADDRESS, PAUSE_IMAGE
from .users import pods_of

pytestmark = pytest.mark.extended

MIRROR = f"{ADDRESS}:5443"
TORCH = f"pytorch/pytorch:{images.STOCK_TORCH_TAGS[0]}"
IN_EVERY_STACK = {TORCH, "library/busybox:1.37"}
RUNTIMES = "deepspeed-runtime", "mlx-runtime", "torchtune-trainer", "dataset-initializer", "model-initializer"
NEEDED = {
    "trainer": {
        *(images.CONTROLLERS[name] for name in kube.CONTROLLERS["trainer"]),
        *(f"kubeflow/trainer/{name}:v2.1.0" for name in RUNTIMES),
    },
    "operator": {"kubeflow/training-operator:v1-9e52eb7", "library/alpine:3.10", "kubeflow/kubectl-delivery:latest"},
}


def publish_torch(registry, name, edition):
    env = [f"PATH={packages.torch_env()}/bin:/bin", f"EDITION={edition}"]
    return registry.add_for_platforms(name, [busybox_layer(), torch_layer()], Env=env)


@pytest.fixture(scope="module")
def lab():
    with kube.start("trainer", controllers=[]) as lab:
        lab.internet, lab.mirror = Internet(lab.sandbox), PrivateRegistry(lab.sandbox, MIRROR)
        images.stock(lab.internet, [*kube.CONTROLLERS["trainer"], *kube.CONTROLLERS["operator"]])
        for name in set.union(*NEEDED.values()) - lab.internet.tags().keys():
            lab.internet.add(name, [busybox_layer()], Cmd=[name])
        publish_torch(lab.internet, TORCH, 1)
        (trust := lab.node.folder / "registries" / MIRROR).mkdir()
        (trust / "ca.crt").write_bytes(lab.mirror.ca.read_bytes())
        lab.env |= lab.internet.env
        yield lab


@contextmanager
def closed_project(lab, folder, scenario):
    """The scenario's example, with no job but a short one. The login is written once, for the cluster."""
    settings = users.example(lab, scenario)
    settings["target"].pop("manifests", None)
    settings["target"] |= {
        "namespace": scenario,
        "jobDefaults": {"requests": {"cpu": "100m", "memory": "256Mi"}},
        "registries": [{"server": MIRROR, "username": lab.mirror.username}],
    }
    settings["mirrors"] = dict.fromkeys(settings["mirrors"], MIRROR)
    overrides = settings.pop("overrides")
    access = {"registries": [{"server": MIRROR, "ca": str(lab.mirror.ca)}], "fillMirrors": True}
    jobs = {"short": {"command": "python -c pass", "wait": "finished"}}
    with project_in(lab, folder, scenario, jobs, "not empty", **settings, **access) as project:
        project.add_payloads()
        project.pulumi(
            "config", "set", "--secret", "--path", "trainup:target.registries[0].password", lab.mirror.password
        )
        project.overrides = overrides
        yield project


def fill_and_train(lab, project, scenario):
    """The second scenario finds some of its images in the mirror."""
    needed, published, held = NEEDED[scenario] | IN_EVERY_STACK, lab.internet.tags(), lab.mirror.tags()
    assert project.preview().partition("Diagnostics:")[2].count("Would copy") == len(needed - held.keys())
    assert lab.mirror.tags() == held
    said = project.up()
    print(said)
    assert lab.mirror.tags() == held | {name: published[name] for name in needed}
    whole = {published[TORCH + suffix] for suffix in ("", "-amd64", "-arm64")}
    assert lab.mirror.manifests("pytorch/pytorch") == whole

    lab.internet.stop()
    try:
        writes = lab.mirror.requests("PUT")
        project.set_jobs(users.project_jobs())
        project.set(overrides=project.overrides)
        said += project.up()
        assert writes > 0 and lab.mirror.requests("PUT") == writes
    finally:
        lab.internet.start()
    runs = project.runs()
    assert (runs["allreduce"]["state"], runs["allreduce"]["metrics"]["sum"]) == ("succeeded", 10)
    assert runs["digits"]["state"] == "succeeded" and runs["digits"]["metrics"]["accuracy"] > 0.9
    pause = PAUSE_IMAGE.partition(":")[0]
    assert [name for name in lab.node.pulled_images() if not name.startswith(MIRROR) and pause not in name] == []
    assert not users.holds(said + project.pulumi("stack", "export"), lab.mirror.password)
    project.set(overrides=None)


def restart_after_the_tag_has_moved(lab, project, scenario):
    """The node is told to pull every time, as one that has never seen the image would."""
    name = f"{scenario}/moving:1"
    first = publish_torch(lab.mirror, name, 1)
    container = {"name": "node" if scenario == "trainer" else "pytorch", "imagePullPolicy": "Always"}
    job = scripts.counter(restarts=1, image=f"{MIRROR}/{name}", kubernetes={"podPatch": {"containers": [container]}})
    project.set_jobs({"counter": job})
    project.up()
    output = project.runs()["counter"]["output"]
    until(lambda: users.beginnings(lab, output, 0) and users.beginnings(lab, output, 1), 400, interval=0.5)
    assert publish_torch(lab.mirror, name, 2) != first
    project.assert_settled()
    victim = pods_of(lab.node, "counter", scenario)[1]["metadata"]["name"]
    lab.node.kubectl("delete", "pod", victim, f"--namespace={scenario}", "--wait=false")
    until(
        lambda: len(users.beginnings(lab, output, 0)) == len(users.beginnings(lab, output, 1)) == 2, 400, interval=0.5
    )
    pods = [pod for pod in pods_of(lab.node, "counter", scenario) if "deletionTimestamp" not in pod["metadata"]]
    assert [pod["spec"]["containers"][0]["image"] for pod in pods] == [f"{MIRROR}/{name}@{first}"] * 2
    for pod in pods:
        inside = ["exec", pod["metadata"]["name"], f"--namespace={scenario}", "--", "sh", "-c", "echo $EDITION"]
        assert lab.node.kubectl(*inside) == "1\n"


def run_where_only_the_cluster_trusts_the_mirror(project):
    project.set(registries=None, fillMirrors=None)
    idle = {"command": "python -c pass", "wait": "finished"}
    project.set_jobs({"unpinned": idle | {"image": "pytorch/pytorch:misspelt"}})
    assert "the run cannot start" in project.refused()
    project.set_jobs({"unpinned": idle})
    said = " ".join(project.up().split())
    assert "is pulled by tag" in said and "x509" in said
    assert project.runs()["unpinned"]["state"] == "succeeded"


@pytest.mark.parametrize("scenario", ["operator", "trainer"])
def test_up_fills_the_mirror_it_trains_without_the_internet_and_a_restart_keeps_its_image(lab, tmp_path, scenario):
    with closed_project(lab, tmp_path, scenario) as project:
        fill_and_train(lab, project, scenario)
        restart_after_the_tag_has_moved(lab, project, scenario)
        if scenario == "trainer":
            project.trainup("stop", "counter")
            run_where_only_the_cluster_trusts_the_mirror(project)
        before = lab.mirror.tags()
        project.destroy()
        assert lab.mirror.tags() == before
