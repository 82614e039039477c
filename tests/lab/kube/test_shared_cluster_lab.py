"""What a shared cluster brings: queues, Pod Security, autoscalers, and kubeconfigs that come and go.

Kueue and the autoscalers do not run in this file's lab. The tests make their writes to the real API server.
"""

import json
import os
import subprocess
import time
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest

from tests.support import UP, kill_family, project_in, until

from .. import kube
from . import scripts, users
from .users import inventory, on_volume, pods_of

pytestmark = pytest.mark.extended
FAILS = {"command": ["sh", "-c", 'test "$PET_NODE_RANK" = 0 && sleep 3600; echo diverged; exit 1'], "nodes": 2}
RESTRICTED = {
    "securityContext": {"runAsNonRoot": True, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}},
    "containers": [
        {"name": "node", "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}}
    ],
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """With Trainer installed, whose runtime makes gangs."""
    folder = tmp_path_factory.mktemp("platform")
    with kube.start("trainer") as started, project_in(started, folder, "platform", volumes={}) as platform:
        platform.up()
        yield started


@contextmanager
def team(lab, folder, name, jobs, target=(), volume=(), **settings):
    """A stack in the namespace `name`, with the folder `name` of the lab's data as its volume."""
    volumes = {"data": {"mount": "/data", "hostPath": str(on_volume(lab, f"/data/{name}")), **dict(volume)}}
    settings = {"target": {"kind": "kubernetes", "namespace": name, **dict(target)}, "volumes": volumes, **settings}
    with project_in(lab, folder, name, jobs, **settings) as project:
        yield project


def gangs(lab, namespace):
    return lab.node.kubectl("get", "trainjobs,podgroups", f"--namespace={namespace}", "-oname").count("/")


def await_no_gang(lab, namespace):
    until(lambda: not gangs(lab, namespace), 90, what="the TrainJob and its PodGroup to go", interval=0.5)


def admit(lab, namespace):
    """What Kueue does to a suspended job whose workload it has admitted."""
    for name in lab.node.kubectl("get", "trainjobs", f"--namespace={namespace}", "-oname").split():
        lab.node.kubectl("patch", name, f"--namespace={namespace}", "--type=merge", '-p={"spec": {"suspend": false}}')


def test_a_stopped_gang_leaves_its_queue_for_good_and_is_still_known(lab, tmp_path):
    with team(lab, tmp_path, "stops", {"counter": scripts.counter()}) as project:
        project.up()
        until(lambda: project.trainup("logs", "counter").count("begins at step") == 2, 300, interval=1)
        assert gangs(lab, "stops") == 2

        project.trainup("stop", "counter")
        admit(lab, "stops")

        await_no_gang(lab, "stops")
        assert project.status("counter")["state"] == "stopped"
        assert project.trainup("logs", "counter").count("saved step") == 2
        project.up()
        project.assert_settled()
        assert "TrainJob counter creat" not in project.up("--refresh")
        project.pulumi("refresh", "--yes", "--skip-preview")
        project.assert_settled()
        assert (project.runs()["counter"]["state"], gangs(lab, "stops")) == ("stopped", 0)
        project.destroy()
        assert "counter" not in lab.node.kubectl("get", "configmaps,secrets,trainingruntimes", "--namespace=stops")


def test_a_gang_that_fails_unwatched_is_removed_by_the_next_up_and_not_by_reading(lab, tmp_path):
    waits = {"command": ["sh", "-c", f"until [ -e /tmp/fail ]; do sleep 0.2; done; {FAILS['command'][2]}"]}
    jobs = {"fails": FAILS | waits | {"keepOutput": False, "stopGrace": "1s"}}
    with team(lab, tmp_path, "fails", jobs, volumes={}) as project:
        project.up()
        project.trainup("shell", "fails", "1", "-c", "touch /tmp/fail")
        lab.node.kubectl("wait", "--for=condition=Failed", "trainjobs", "--all", "--namespace=fails", "--timeout=200s")
        before = users.versions(lab.node, "fails")

        assert "holds its share of the queue" in project.trainup("status", code=1)
        project.preview()
        assert (users.versions(lab.node, "fails"), gangs(lab, "fails")) == (before, 2)

        project.set_jobs(jobs | {"next": {"command": "true", "after": "fails", "keepOutput": False}})
        assert "fails must succeed first" in project.up()
        await_no_gang(lab, "fails")
        until(lambda: not pods_of(lab.node, "fails", "fails"), 90, interval=0.5)
        said = project.trainup("status", "fails", code=1)
        assert "diverged" in said and "queue" not in said
        assert "diverged" in project.trainup("logs", "fails", "--node", "1")
        project.assert_settled()
        project.destroy()
        assert ("Namespace", "-", "fails") not in inventory(lab.node)


def test_a_run_that_was_stopped_by_suspending_reads_as_stopped_until_up_removes_it(lab, tmp_path):
    with team(lab, tmp_path, "paused", {"idle": {"command": "sleep 3600", "stopGrace": "1s"}}) as project:
        project.up()
        name = lab.node.get("trainjobs", "--namespace=paused")["items"][0]["metadata"]["name"]
        ending = json.dumps({"state": "stopped", "cause": "", "metrics": None, "attempt": 1, "at": time.time()})
        lab.node.kubectl("annotate", "configmap", name, "--namespace=paused", f"trainup/ending={ending}")
        lab.node.kubectl("patch", "trainjob", name, "-npaused", "--type=merge", '-p={"spec": {"suspend": true}}')
        until(lambda: not pods_of(lab.node, "idle", "paused"), 120, interval=0.5)

        assert (project.status("idle")["state"], gangs(lab, "paused")) == ("stopped", 2)
        project.up()
        await_no_gang(lab, "paused")
        assert project.runs()["idle"]["state"] == "stopped"
        project.destroy()


def test_a_job_that_is_not_root_can_write_in_the_folders_of_uploaded_files(lab, tmp_path):
    job = {"command": "touch /data/sets/a /data/sets/small/b", "wait": "finished"}
    jobs = {"writes": job | {"kubernetes": {"podPatch": {"securityContext": {"runAsUser": 1000}}}}}
    with team(lab, tmp_path, "writes", jobs, volume={"files": {"sets/small/one.txt": "one.txt"}}) as project:
        project.write("one.txt", "1")
        project.up()
        assert on_volume(lab, "/data/writes/sets/small/b").stat().st_uid == 1000
        project.destroy()


def test_the_helper_is_placed_like_the_job_with_no_sidecar_and_passes_restricted(lab, tmp_path):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    lab.node.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "strict", "labels": labels}})
    on_volume(lab, "/data/strict").mkdir(parents=True)
    os.chown(on_volume(lab, "/data/strict"), 1000, 1000)
    tolerations = [{"key": "team", "operator": "Exists"}]
    placed = {"nodeSelector": {"kubernetes.io/os": "linux"}, "podPatch": RESTRICTED | {"tolerations": tolerations}}
    jobs = {"reads": {"command": "cat /data/sets/one.txt", "wait": "finished", "kubernetes": placed}}
    watch = lab.sandbox.command(["kubectl", "get", "pods", "-nstrict", "-ltrainup/part=helper", "--watch", "-ojson"])
    with (
        team(lab, tmp_path, "strict", jobs, {"pendingTimeout": "5s"}, {"files": {"sets/one.txt": "one"}}) as project,
        subprocess.Popen(watch, env=lab.environment(), stdout=subprocess.PIPE, text=True) as watcher,
    ):
        try:
            project.write("one", "the first")
            project.up()
            helper = json.loads("".join(iter(watcher.stdout.readline, "}\n")) + "}")
        finally:
            kill_family(watcher.pid)
        assert helper["metadata"]["labels"]["sidecar.istio.io/inject"] == "false"
        assert helper["spec"]["nodeSelector"] == placed["nodeSelector"]
        assert tolerations[0] in helper["spec"]["tolerations"]
        lab.node.kubectl("delete", "pods", "--all", "--namespace=strict")
        assert "the first" in project.trainup("logs", "reads")

        project.set_jobs({"plain": {"command": "true"}})
        said = project.refused()
        assert "violates PodSecurity" in said and "podPatch" in said
        project.destroy()


def announce(lab, pod, component, reason, message):
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    about = {"kind": "Pod", **{key: pod["metadata"][key] for key in ("name", "namespace", "uid")}}
    metadata = {"name": f"{about['name']}.{time.time_ns():x}", "namespace": about["namespace"]}
    said = {"type": "Normal", "reason": reason, "message": message, "source": {"component": component}}
    times = {"count": 1, "firstTimestamp": now, "lastTimestamp": now}
    lab.node.apply({"apiVersion": "v1", "kind": "Event", "metadata": metadata, "involvedObject": about} | said | times)


@pytest.mark.parametrize(
    "event",
    [
        ("cluster-autoscaler", "TriggeredScaleUp", "pod triggered scale-up: [{gpu 0->1 (max: 4)}]"),
        ("karpenter", "Nominated", "Pod should schedule on: nodeclaim/gpu-x7k2p"),
    ],
    ids=lambda event: event[0],
)
def test_up_waits_past_pending_timeout_for_a_machine_that_is_being_added(lab, tmp_path, event):
    name = event[0]
    jobs = {"late": {"command": "true", "keepOutput": False, "kubernetes": {"nodeSelector": {name: "added"}}}}
    with team(lab, tmp_path, name, jobs, {"pendingTimeout": "15s"}, volumes={}) as project:
        process = project.start("pulumi", "--non-interactive", *UP)
        (pod,) = until(lambda: pods_of(lab.node, "late", name), 300, interval=0.5)
        announce(lab, pod, *event)

        with pytest.raises(subprocess.TimeoutExpired):
            print(process.communicate(timeout=30)[0])
        lab.node.kubectl("label", "nodes", "--all", f"{name}=added")

        said = process.communicate(timeout=300)[0]
        assert process.returncode == 0 and event[2][:20] in said, said
        project.destroy()
