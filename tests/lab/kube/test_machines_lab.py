"""Runs across three machines, one of which is lost. The control plane has a fourth, and its usual timers."""

import time

import pytest

from tests.support import UP, project_in, until

from .. import kube
from . import scripts
from .users import beginnings, on_volume, pods_of

pytestmark = pytest.mark.extended
NAMESPACE = "training"
# Kubernetes would wait 300 s before it evicts a silent machine's pods.
IMPATIENT = {
    "key": "node.kubernetes.io/unreachable",
    "operator": "Exists",
    "effect": "NoExecute",
    "tolerationSeconds": 1,
}
controllers = pytest.mark.parametrize("controller", ["trainer", "operator"])


@pytest.fixture(scope="module")
def lab():
    with kube.start("trainer", [*kube.CONTROLLERS["trainer"], *kube.CONTROLLERS["operator"]]) as started:
        yield started


@pytest.fixture(scope="module")
def project(lab, tmp_path_factory):
    target = {"kind": "kubernetes", "namespace": NAMESPACE, "trainer": {}, "operator": {}, "pendingTimeout": "10m"}
    with project_in(lab, tmp_path_factory.mktemp("machines"), target=target) as made:
        made.write("code/train.py", scripts.CHECKPOINTED)
        made.up()
        yield made


@pytest.fixture(scope="module")
def all_workers(lab, project):
    with kube.workers(lab, 3) as added:
        lab.node.kubectl("cordon", lab.node.name)
        yield {each.name: each for each in added}


@pytest.fixture
def workers(lab, all_workers):
    for worker in all_workers.values():
        if worker.sandbox.pid is None:
            worker.start()
            lab.node.await_ready(worker)
    until(lambda: not any(each["spec"].get("taints") for each in lab.node.get("nodes", *all_workers)["items"]), 120)
    return all_workers


def spread(name, controller, **settings):
    """A job with one node on each machine that is up."""
    rule = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule"}
    rule |= {"nodeTaintsPolicy": "Honor", "labelSelector": {"matchLabels": {"trainup/job": name}}}
    own = {"controller": controller, "tolerations": [IMPATIENT], "podPatch": {"topologySpreadConstraints": [rule]}}
    return {"nodes": 3, "restarts": 1, "stopGrace": "5s", "interrupt": True, "kubernetes": own, **settings}


def machines_of(lab, job):
    """In the order of the ranks, which is that of the pods' names."""
    return [pod["spec"].get("nodeName") for pod in pods_of(lab.node, job, NAMESPACE)]


def await_beginning(lab, output, times, nodes=3):
    began = time.time()
    until(lambda: all(len(beginnings(lab, output, rank)) == times for rank in range(nodes)), 900, interval=1)
    print(f"start {times} came after {time.time() - began:.0f} s")


def wardens(lab):
    return lab.node.get("pods", f"--namespace={NAMESPACE}", "--selector=trainup/warden")["items"]


@controllers
@pytest.mark.parametrize("rank", [0, 2])
def test_a_run_goes_on_from_its_checkpoint_without_a_machine_that_is_lost(lab, project, workers, controller, rank):
    name = f"{controller}-{rank}"
    project.set_jobs({name: spread(name, controller, script="code/train.py")})
    project.up()
    output = project.runs()[name]["output"]
    await_beginning(lab, output, 1)
    before = machines_of(lab, name)
    assert sorted(before) == sorted(workers)
    # With one rank trainup looks on, and with the other nothing of it runs outside the cluster.
    project.set_jobs({name: spread(name, controller, script="code/train.py", wait="finished")})
    waiting = project.start("pulumi", "--non-interactive", *UP) if rank else None
    assert not waiting or any("running: " in line for line in waiting.stdout)

    workers[before[rank]].cut_power()

    await_beginning(lab, output, 2)
    assert set(machines_of(lab, name)) == set(workers) - {before[rank]}
    (on_volume(lab, output) / "finish").touch()
    if waiting:
        said = waiting.stdout.read()
        assert waiting.wait() == 0 and f"the machine {before[rank]} does not answer" in said, said
    until(lambda: not wardens(lab), 300, interval=1, what="the warden's end")
    status = project.status(name)
    metrics = status["metrics"]
    assert (status["state"], status["execution"], status["attempt"]) == ("succeeded", 1, 2)
    assert 3 <= metrics["first"] < metrics["steps"] and metrics["weight"] == pytest.approx(2 * metrics["steps"])


def test_a_run_of_one_node_goes_on_though_its_warden_was_on_the_same_machine(lab, project, workers):
    doomed, *others = workers
    lab.node.kubectl("cordon", *others)
    project.set_jobs({"alone": spread("alone", "trainer", **scripts.counter(nodes=1))})
    project.up()
    output = project.runs()["alone"]["output"]
    await_beginning(lab, output, 1, nodes=1)
    assert [pod["spec"]["nodeName"] for pod in wardens(lab)] == [doomed]
    lab.node.kubectl("uncordon", *others)

    workers[doomed].cut_power()

    await_beginning(lab, output, 2, nodes=1)
    assert project.status("alone")["attempt"] == 2
    assert [pod["spec"]["nodeName"] in others for pod in wardens(lab)] == [True]
    project.trainup("stop", "alone")


def test_a_pod_that_outlives_its_kubelet_gives_way_to_its_replacement(lab, project, workers):
    project.set_jobs({"ghost": spread("ghost", "operator", script="code/train.py")})
    project.up()
    output = project.runs()["ghost"]["output"]
    await_beginning(lab, output, 1)
    silent = workers[machines_of(lab, "ghost")[1]]

    silent.kill_kubelet()

    await_beginning(lab, output, 2)
    (on_volume(lab, output) / "finish").touch()
    project.trainup("wait", "ghost")
    assert "train.py" not in silent.sandbox.run(["sh", "-c", "cat /proc/[0-9]*/cmdline || true"], errors="replace")
    silent.cut_power()


def test_destroy_leaves_nothing_of_a_warden(lab, project, workers):
    project.set_jobs({"last": spread("last", "trainer", **scripts.counter(nodes=1))})
    project.up()
    assert wardens(lab)

    project.destroy()

    kinds = "pods,jobs,roles,rolebindings,serviceaccounts"
    until(lambda: "warden" not in lab.node.kubectl("get", kinds, f"--namespace={NAMESPACE}"), 120, interval=1)
