"""Runs that wait for made-up GPUs, in the scheduler's queue and in those of the real Kueue."""

import time
from contextlib import contextmanager

import pytest

from tests.support import UP, project_in, until

from .. import kube
from . import add_ons, kueue
from .users import on_volume, pods_of

pytestmark = pytest.mark.extended
CONTROLLERS = ["trainer-v2.3.0", "jobset-v0.12.0", "training-operator-v1.8.0"]
PATIENCE = 15


@contextmanager
def cluster(folder, controllers, **platform):
    target = {"kind": "kubernetes", **platform}
    with (
        kube.start("operator", controllers) as lab,
        project_in(lab, folder, "platform", target=target, volumes={}) as project,
    ):
        project.up()
        add_ons.add_gpus(lab, 2)
        kueue.start(lab)
        yield lab


@pytest.fixture(scope="class")
def lab(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("platform"), CONTROLLERS, trainer={"version": "v2.3.0"}, operator={}) as lab:
        yield lab


def team(lab, folder, name, jobs, controller="trainer", **settings):
    target = {"kind": "kubernetes", "namespace": name, "pendingTimeout": PATIENCE, controller: {}}
    volumes = {"data": {"mount": "/data", "hostPath": str(on_volume(lab, f"/data/{name}"))}}
    return project_in(lab, folder, name, jobs, target=target, volumes=volumes, **settings)


def holder(queue=None, gpu=1, **more):
    """It holds its GPUs until the volume has a file `done`."""
    command = ["sh", "-c", "echo began; until [ -e /data/done ]; do sleep 0.2; done"]
    job = {"command": command, "resources": {"gpu": gpu}, "stopGrace": "1s", **more}
    return job | ({"kubernetes": {"queue": queue}} if queue else {})


def shown(project, job):
    return " ".join(project.attempt("trainup", "status", job).stdout.split())


def await_status(project, job, *words):
    def reached():
        said = shown(project, job)
        assert not {"failed", "stopped", "unknown"} & set(said.split()), said
        return all(each in said for each in words)

    until(reached, 120, what=f"{job} to show {words}", interval=1)


def start_up(project, job):
    """An `up` that goes on for as long as the job waits."""
    process = project.start("pulumi", "--non-interactive", *UP)
    until(lambda: process.poll() is not None or "waits for" in shown(project, job), 120, interval=1)
    assert process.poll() is None, process.communicate()[0]
    return process


def assert_waits_patiently(project, process, job, words):
    time.sleep(PATIENCE + 2)
    found = project.status(job)
    assert (found["state"], found["cause"], found["warnings"], process.poll()) == ("queued", None, [], None)
    assert words in shown(project, job)


def assert_ends_quietly(process):
    said = process.communicate(timeout=200)[0]
    assert process.returncode == 0 and "warning: jobs." not in said, said


def occupy(lab, namespace):
    """Somebody more important takes the queue's whole quota."""
    container = {"name": "idle", "image": "none", "resources": {"requests": {"nvidia.com/gpu": "2"}}}
    spec = {
        "queueName": "research",
        "priority": 100,
        "podSets": [{"name": "main", "count": 1, "template": {"spec": {"containers": [container]}}}],
    }
    metadata = {"name": "urgent", "namespace": namespace}
    lab.node.apply({"apiVersion": kueue.API, "kind": "Workload", "metadata": metadata, "spec": spec})


def vacate(lab, namespace):
    lab.node.kubectl("delete", "workload", "urgent", f"--namespace={namespace}")


class TestOneCluster:
    def test_a_run_waits_for_taken_gpus_and_one_that_could_never_fit_is_refused(self, lab, tmp_path):
        with team(lab, tmp_path, "plain", {"big": holder(gpu=3)}) as project:
            assert "no node has more than 2" in " ".join(project.refused().split())
            assert not lab.node.answers("get", "namespace", "plain")

            project.set_jobs({"first": holder(gpu=2)})
            project.up()
            project.set_jobs({"first": holder(gpu=2), "second": holder(wait="finished")})
            process = start_up(project, "second")
            assert_waits_patiently(project, process, "second", "waits for 1 GPU: 0/1 nodes are available")
            on_volume(lab, "/data/plain/done").touch()
            assert_ends_quietly(process)
            project.destroy()

    @pytest.mark.parametrize("controller", ["trainer", "operator"])
    def test_kueue_holds_admits_and_preempts_a_run(self, lab, tmp_path, controller):
        kueue.add_queues(lab, controller, ["research"], gpus=2)
        with team(lab, tmp_path, controller, {"a": holder("other"), "b": holder("research", 3)}, controller) as project:
            said = " ".join(project.refused().split())
            assert "are: research" in said and "admits at most 2" in said

            occupy(lab, controller)
            project.set_jobs({"train": holder("research", nodes=2, restarts=1)})
            process = start_up(project, "train")
            assert_waits_patiently(project, process, "train", "research: insufficient unused quota for nvidia.com/gpu")
            assert not pods_of(lab.node, "train", controller)
            assert "Running" in lab.node.kubectl("get", "pods", "-ltrainup/warden", f"--namespace={controller}")
            vacate(lab, controller)
            assert_ends_quietly(process)
            assert all(pod["spec"]["nodeSelector"] for pod in pods_of(lab.node, "train", controller))
            project.assert_settled()
            project.pulumi("refresh", "--yes", "--skip-preview")
            project.assert_settled()

            until(lambda: project.trainup("logs", "train").count("began") == 2, 60, interval=1)
            occupy(lab, controller)
            await_status(project, "train", "queued", "evicted (Preempted)")
            until(lambda: not pods_of(lab.node, "train", controller), 60, interval=0.5)
            assert project.status("train")["state"] == "queued"
            project.preview("--expect-no-changes")
            on_volume(lab, f"/data/{controller}/done").touch()
            vacate(lab, controller)
            await_status(project, "train", "succeeded")
            project.destroy()

    @pytest.mark.parametrize(("controller", "cause"), [("trainer", "diverged"), ("operator", "no restart left")])
    def test_only_under_the_operator_does_a_preemption_cost_a_restart(self, lab, tmp_path, controller, cause):
        name = f"{controller}-once"
        kueue.add_queues(lab, name, ["research"], gpus=2)
        fails_when_resumed = ["sh", "-c", "mkdir /data/began && exec sleep 999; echo diverged; exit 1"]
        with team(
            lab, tmp_path, name, {"train": holder("research", command=fails_when_resumed)}, controller
        ) as project:
            project.preview()
            project.up()
            until(on_volume(lab, f"/data/{name}/began").exists, 60)
            occupy(lab, name)
            await_status(project, "train", "queued", "evicted (Preempted)")
            until(lambda: not pods_of(lab.node, "train", name), 60, interval=0.5)
            vacate(lab, name)
            until(lambda: project.status("train")["state"] == "failed", 120, interval=1)
            assert cause in project.status("train")["cause"]
            project.destroy()

    def test_held_runs_can_be_stopped_and_destroyed_where_kueue_takes_every_pod(self, lab, tmp_path):
        """With a LocalQueue `default`, the warden and the helper pass through that, and need none of its GPUs."""
        kueue.add_queues(lab, "held", ["research", "default"], gpus=2)
        occupy(lab, "held")
        jobs = {"stops": holder(restarts=1), "stays": holder("research")}
        with team(lab, tmp_path, "held", jobs) as project:
            project.volumes["data"]["files"] = {"one.txt": str(project.write("one.txt", "1"))}
            process = start_up(project, "stops")
            await_status(project, "stops", "queued", "waits for Kueue's queue default")
            await_status(project, "stays", "queued", "waits for Kueue's queue research")
            assert on_volume(lab, "/data/held/one.txt").exists()
            until(lambda: "Running" in lab.node.kubectl("get", "pods", "-ltrainup/warden", "-nheld"), 60, interval=1)

            project.trainup("stop", "stops")
            assert "stopped before its end" in process.communicate(timeout=120)[0]
            assert [project.status(job)["state"] for job in jobs] == ["stopped", "queued"]
            project.destroy()
            left = ["get", "workloads,trainjobs,pods", "--namespace=held", "-oname"]
            until(lambda: lab.node.kubectl(*left).split() == ["workload.kueue.x-k8s.io/urgent"], 90, interval=1)


def test_a_trainjob_that_kueue_admits_but_cannot_start_is_reported(tmp_path):
    with cluster(tmp_path, kube.CONTROLLERS["trainer"], trainer={"version": "v2.1.0"}) as lab:
        kueue.add_queues(lab, "old", ["research"], gpus=2)
        with team(lab, tmp_path, "old", {"train": holder("research")}) as project:
            assert "Trainer 2.1" in " ".join(project.refused().split())
            project.destroy()
