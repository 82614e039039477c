"""A run's state, from what the cluster shows."""

import json
import subprocess
from dataclasses import replace
from unittest.mock import Mock

import pytest

from trainup.node import pod_files
from trainup.node.protocol import Event
from trainup.spec.problems import Refusal
from trainup.targets.kubernetes import executions, helper
from trainup.targets.kubernetes.kubectl import KubectlError
from trainup.targets.kubernetes.objects import merge
from trainup.targets.kubernetes.observe import logs, pods, records, status
from trainup.targets.kubernetes.render import runtimes
from trainup.targets.kubernetes.resources import hooks

CREATED = "2026-01-01T00:00:00Z"
RECORD = records.Record(
    name="train-abc123-1",
    namespace="demo",
    job="train",
    run_id="1d",
    release="2e",
    recipe="3f",
    execution=1,
    nodes=2,
    world_size=2,
    output="/data/output",
    logs="/data/logs",
    workload={"kind": "TrainJob", "metadata": {"labels": {}, "creationTimestamp": CREATED}},
    pending_timeout=60,
    stop_grace=30,
    claim="data",
    folder="trainup/demo/dev/train/1-1d",
    helper={},
)
RUNNING = {"running": {"startedAt": CREATED}}


def pod(rank, state=None, attempt=0, **more):
    metadata = {
        "name": f"node-{rank}",
        "uid": str(rank),
        "creationTimestamp": CREATED,
        "labels": {"jobset.sigs.k8s.io/replicatedjob-name": "node", "jobset.sigs.k8s.io/restart-attempt": str(attempt)},
        "annotations": {"batch.kubernetes.io/job-completion-index": str(rank)},
    }
    statuses = [{"name": "node", "image": "torch", "state": state}] if state else []
    spec = {"containers": [{"name": "node"}], "nodeName": "gpu1"}
    return {"metadata": metadata, "spec": spec, "status": {"containerStatuses": statuses, **more}}


def seen(*found, after=1, workload=RECORD.workload):
    return status.RunObjects(RECORD, workload, list(found), pods.seconds(CREATED) + after, list, list)


def folded(objects, *of_node):
    return objects.record.status(*status.events(objects, of_node))


def report(state, final=True, cause=""):
    return {"rank": 0, "state": state, "final": final, "cause": cause, "attempt": 1, "at": 5}


def test_a_run_is_running_once_every_node_has_started():
    assert folded(seen(pod(0, RUNNING), pod(1))).state == "queued"
    assert folded(seen(pod(0, RUNNING), pod(1, RUNNING))).state == "running"


def test_an_unschedulable_pod_gets_its_time_and_a_failed_pull_gets_none():
    unplaced = pod(0, conditions=[{"type": "PodScheduled", "status": "False", "message": "Insufficient cpu."}])
    assert not folded(seen(unplaced, after=59)).stuck
    assert "Insufficient cpu" in folded(seen(unplaced, after=61)).stuck
    assert "ImagePullBackOff" in folded(seen(pod(0, {"waiting": {"reason": "ImagePullBackOff"}}))).stuck


TAKEN = "0/1 nodes are available: 1 Insufficient nvidia.com/gpu."
NOT_READY = "pod group is not ready, 2 Pending, 2 minAvailable"
QUEUED = merge(RECORD.workload, {"metadata": {"uid": "w", "labels": {"kueue.x-k8s.io/queue-name": "research"}}})
HELD = merge(QUEUED, {"spec": {"runPolicy": {"suspend": True}}})


def having(*conditions):
    fields = ("type", "status", "reason", "message")
    told = [{"lastTransitionTime": CREATED, **dict(zip(fields, each, strict=False))} for each in conditions]
    return {"status": {"conditions": told}}


def unplaced_pod(rank, message):
    spec = {"nodeName": None, "containers": [{"name": "node", "resources": {"limits": {"nvidia.com/gpu": "1"}}}]}
    return merge(pod(rank), {"spec": spec, **having(("PodScheduled", "False", "Unschedulable", message))})


def among(gpus, objects):
    """None for a user who may not list nodes."""
    offers = {"status": {"allocatable": {"pods": "9", "nvidia.com/gpu": gpus}}}
    node = merge({"kind": "Node", "metadata": {"name": "a"}, **offers}, having(("Ready", "True")))
    return replace(objects, machines=lambda: [node] if gpus else [])


def assert_waits(found, progress):
    assert (found.state, found.stuck, found.warnings) == ("queued", "", ())
    assert found.progress.startswith(progress)


@pytest.mark.parametrize("gpus", [2, None])
def test_a_run_waits_for_taken_gpus_for_as_long_as_it_takes(gpus):
    waiting = seen(unplaced_pod(0, f"{TAKEN} preemption: none"), pod(1, RUNNING), after=99999)
    assert_waits(folded(among(gpus, waiting)), f"waits for 1 GPU: {TAKEN}")


def test_a_wait_for_gpus_hides_no_fault():
    assert TAKEN in folded(among(1, seen(unplaced_pod(0, TAKEN), pod(1, RUNNING), after=61))).stuck
    unpulled = pod(1, {"waiting": {"reason": "ImagePullBackOff"}})
    assert "ImagePullBackOff" in folded(among(2, seen(unplaced_pod(0, TAKEN), unpulled))).stuck


@pytest.mark.parametrize(
    ("phase", "topology", "message", "gpus", "waits"),
    [
        ("Pending", "hard", NOT_READY, 2, True),
        ("Pending", None, None, 2, True),
        ("Inqueue", None, NOT_READY, 2, True),
        ("Inqueue", "hard", NOT_READY, 2, False),
        ("Inqueue", None, "0/1 nodes are unavailable: 1 node(s) had untolerated taint.", 2, False),
        ("Pending", None, NOT_READY, 1, False),
        (None, None, NOT_READY, 2, False),
    ],
)
def test_a_gang_waits_for_its_turn_if_volcano_has_seen_it_and_it_could_run(phase, topology, message, gpus, waits):
    spec = {"queue": "research", "networkTopology": {"mode": topology}}
    group = {"kind": "PodGroup", "metadata": {"name": RECORD.name}, "spec": spec, "status": {"phase": phase}}
    waiting = seen(*(unplaced_pod(rank, message) for rank in range(2) if message), after=999)
    found = folded(among(gpus, replace(waiting, pod_groups=lambda: [group])))
    if waits:
        assert_waits(found, f"waits for Volcano (PodGroup {phase} in queue research")
    else:
        assert message in found.stuck


def in_kueue(objects, *conditions):
    admission = {"metadata": {"labels": {"kueue.x-k8s.io/job-uid": "w"}}, **having(*conditions)}
    return folded(replace(objects, admissions=lambda: [having(("Admitted", "True")), admission]))


def test_a_run_that_kueue_holds_is_queued_with_its_reason_if_that_can_be_read():
    held = seen(workload=HELD, after=99999)
    assert_waits(folded(held), "waits for Kueue's queue research")
    full = ("QuotaReserved", "False", "Pending", "couldn't assign flavors to pod set node: no quota")
    assert_waits(in_kueue(held, full), "waits for Kueue's queue research: no quota")
    preempted = in_kueue(held, ("Admitted", "True"), ("Evicted", "True", "Preempted", "for another"))
    assert_waits(preempted, "waits for Kueue's queue research: evicted (Preempted); for another")
    assert "still suspended" in in_kueue(held, ("Admitted", "True")).stuck


@pytest.mark.parametrize(("after", "is_stuck"), [(630, False), (661, True)])
def test_the_time_in_kueue_does_not_count_against_the_controller(after, is_stuck):
    resumed = {"type": "Suspended", "status": "False", "lastTransitionTime": "2026-01-01T00:10Z"}
    assert bool(folded(seen(workload=QUEUED | {"status": {"conditions": [resumed]}}, after=after)).stuck) == is_stuck


def test_under_kueue_only_the_controller_can_say_that_a_run_has_failed():
    reports = [report("failed", cause="lost node 1")]
    assert status.ending(seen(workload=QUEUED), reports) is None
    assert status.ending(seen(workload=QUEUED | having(("Failed", "True"))), reports).cause == "lost node 1"


@pytest.mark.parametrize(("pull_second", "is_stuck"), [(None, True), (4, True), (5, False), (6, False)])
def test_a_failed_mount_is_over_once_the_pull_has_begun(pull_second, is_stuck):
    def event(reason, second):
        return {"involvedObject": {"uid": "u"}, "reason": reason, "lastTimestamp": f"2026-01-01T00:00:0{second}Z"}

    creating = pod(0, {"waiting": {"reason": "ContainerCreating"}})
    creating["metadata"]["uid"] = "u"
    events = [event("FailedMount", 5), *([event("Pulling", pull_second)] if pull_second else [])]
    progress = folded(replace(seen(creating, pod(1, RUNNING), after=600), events=lambda: events))
    assert ("FailedMount" in progress.stuck) == is_stuck


def said(reason, second, message=""):
    stamp = f"2026-01-01T00:00:{second:02}Z"
    return {"involvedObject": {"uid": "0"}, "reason": reason, "message": message, "lastTimestamp": stamp}


SCALES_UP = said("TriggeredScaleUp", 10, "pod triggered scale-up: [{gpu 0->2 (max: 4)}]")
NOMINATES = said("Nominated", 10, "Pod should schedule on: nodeclaim/gpu-x7k2p")


@pytest.mark.parametrize(
    ("events", "after", "stuck"),
    [
        ([said("NotTriggerScaleUp", 5), SCALES_UP, said("FailedScheduling", 20, "0/3 nodes are available")], 600, ""),
        ([NOMINATES], 600, ""),
        ([NOMINATES], 2000, "Check the autoscaler"),
        ([SCALES_UP, said("NotTriggerScaleUp", 20, "1 in backoff after failed scale-up")], 61, "in backoff"),
        ([NOMINATES, said("FailedScheduling", 20, "Failed to schedule pod, no instance type")], 61, "no instance type"),
        ([SCALES_UP | {"involvedObject": {"uid": "another"}}], 61, "Insufficient cpu"),
    ],
)
def test_pods_wait_longer_while_an_autoscaler_adds_a_machine_for_any_of_them(events, after, stuck):
    unplaced = [{"type": "PodScheduled", "status": "False", "message": "Insufficient cpu."}]
    waiting = seen(pod(1, conditions=unplaced), pod(0, conditions=unplaced), after=after)
    found = folded(replace(waiting, events=lambda: events))
    assert stuck in found.stuck if stuck else not found.stuck and "a machine is being added" in found.progress


@pytest.mark.parametrize(("after", "is_stuck"), [(630, False), (661, True)])
def test_the_wait_for_a_machine_does_not_count_against_its_network(after, is_stuck):
    placed = pod(0, conditions=[{"type": "PodScheduled", "status": "True", "lastTransitionTime": "2026-01-01T00:10Z"}])
    objects = replace(seen(placed, pod(1, RUNNING), after=after), events=lambda: [said("FailedCreatePodSandBox", 1)])
    assert bool(folded(objects).stuck) == is_stuck


@pytest.mark.parametrize(
    ("state", "is_gang", "pods_left", "holds"),
    [
        ("failed", True, 2, True),
        ("failed", False, 1, False),
        ("succeeded", True, 2, False),
        ("succeeded", True, 1, True),
    ],
)
def test_an_ended_gang_holds_quota_unless_it_succeeded_and_has_all_its_pods(state, is_gang, pods_left, holds):
    spec = {"podGroupPolicy": {"volcano": {}}} if is_gang else {}
    runtime = {"metadata": {"labels": {"trainup/run": RECORD.name}}, "spec": spec}
    objects = seen(*(pod(rank, phase="Succeeded") for rank in range(pods_left))).concluded(records.Ending(state))
    assert replace(objects, runtimes=lambda: [runtime]).holds_quota == holds


def test_the_helper_goes_where_the_jobs_pod_may_and_takes_none_of_its_gpus():
    near = {"nodeAffinity": {"any": "rule"}}
    main = {
        "name": "node",
        "resources": {"limits": {"cpu": 8, "nvidia.com/gpu": 8}},
        "securityContext": {"runAsUser": 7},
    }
    job = {"containers": [main], "affinity": {**near, "podAntiAffinity": {}}, "nodeSelector": {"pool": "a"}}
    spec = helper.template("busybox", job | {"securityContext": {"runAsUser": 1, "fsGroup": 2}}, {})["spec"]
    assert (spec["affinity"], spec["nodeSelector"]) == (near, {"pool": "a"})
    assert spec["tolerations"] == [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]
    assert spec["securityContext"] == {"runAsUser": 7, "fsGroup": 2} and "gpu" not in json.dumps(spec["containers"])


def test_a_restart_that_waits_for_room_is_never_stuck():
    progress = folded(seen(pod(0, {"waiting": {"reason": "ImagePullBackOff"}}, attempt=1), after=999))
    assert (progress.state, progress.stuck) == ("running", "")


def test_a_pod_on_a_silent_machine_is_out_of_reach_and_one_that_is_merely_not_ready_is_not():
    def conditions(containers):
        return [{"type": "Ready", "status": "False"}, {"type": "ContainersReady", "status": containers}]

    lost = folded(seen(pod(0, RUNNING, conditions=conditions("True"))))
    assert lost.state == "unknown" and "gpu1 does not answer" in lost.cause
    assert folded(seen(pod(0, RUNNING, conditions=conditions("False")))).state == "queued"


def test_a_failure_ends_the_run_only_when_no_restart_is_left():
    assert status.ending(seen(pod(0, RUNNING)), [report("failed", final=False)]) is None
    assert status.ending(seen(pod(0, RUNNING)), [report("failed", cause="why")]).cause == "why"


def exited(rank, phase="Succeeded", code=0):
    return pod(rank, {"terminated": {"exitCode": code}}, phase=phase)


WITH_A_SIDECAR = merge(exited(1, "Running"), {"spec": {"containers": [{"name": "uploader"}]}})


@pytest.mark.parametrize(
    ("second", "changes", "has_succeeded"),
    [
        (exited(1), {}, True),
        (exited(1), {"final": False, "steps": ["model-initializer", "trainer"]}, True),
        (exited(1, "Running"), {}, True),
        (exited(1, "Running"), {"final": False}, False),
        (exited(1, "Running", 1), {}, False),
        (exited(1, "Failed"), {}, False),
        (exited(0), {}, False),
        (pod(1, RUNNING), {}, False),
        (WITH_A_SIDECAR, {}, False),
        (exited(1), {"steps": ["trainer", "exporter"]}, False),
        (exited(1), {"workload": QUEUED}, False),
        (exited(1), {"workload": {"spec": {"suspend": True}}}, False),
        (exited(1), {"workload": having(("Failed", "True"))}, False),
    ],
)
def test_a_run_succeeds_before_its_controller_says_so_only_if_nothing_can_follow(second, changes, has_succeeded):
    jobs = [{"template": {"metadata": {"labels": {runtimes.STEP: each}}}} for each in changes.get("steps", ["trainer"])]
    spec = {"template": {"spec": {"replicatedJobs": jobs}}, "podGroupPolicy": {"volcano": {}}}
    runtime = {"metadata": {"labels": {"trainup/run": RECORD.name}}, "spec": spec}
    objects = seen(exited(0), second, workload=merge(RECORD.workload, changes.get("workload", {})))
    objects = replace(objects, runtimes=lambda: [runtime])
    end = status.ending(objects, [report("succeeded", changes.get("final", True))])
    assert (end is not None and end.state == "succeeded") == has_succeeded
    assert not (has_succeeded and objects.concluded(end).holds_quota)


def test_a_pod_killed_for_memory_is_the_cause_and_not_its_peers_complaint():
    killed = pod(1, {"terminated": {"exitCode": 137, "reason": "OOMKilled"}})
    assert "ran out of memory" in status.ending(seen(killed), [report("failed", cause="lost node 1")]).cause


@pytest.mark.parametrize(("reports", "state"), [([report("succeeded")], "succeeded"), ([], "stopped")])
def test_a_deleted_workload_ended_as_its_nodes_said(reports, state):
    assert status.ending(seen(workload=None), reports).state == state


def test_a_long_report_fits_the_termination_message_and_keeps_the_end_of_its_cause(tmp_path, capsys):
    whole = {"cause": "é" * 9000 + "ValueError", "metrics": {"loss": 1}}
    pod_files.publish(whole, tmp_path / "copy", tmp_path / "message")
    message = (tmp_path / "message").read_bytes()
    assert len(message) <= 4096 and json.loads(message)["cause"].endswith("ValueError")
    assert json.loads(capsys.readouterr().out.removeprefix(pod_files.LONG_REPORT)).items() >= whole.items()


def test_a_record_reads_back_and_one_of_a_later_format_is_refused():
    stored = records.config_map(RECORD)
    assert records.parse(stored) == RECORD
    stored["data"]["run.json"] = stored["data"]["run.json"].replace('"format": 1', '"format": 2')
    with pytest.raises(Refusal, match="a newer trainup"):
        records.parse(stored)


def test_the_release_changes_with_the_images_digest():
    assert (
        len({replace(RECORD, image=image).status(Event("running")).release for image in ("sha256:a", "sha256:b")}) == 2
    )


def test_the_launchers_events_add_to_the_clusters_state():
    of_node = [Event("started", attempt=2), Event("checked", value=["Little room."]), Event("stall", value=7)]
    of_node += [Event("metrics", value={"loss": 1}), Event("awaiting", value=[1]), Event("failed", agreed=True)]
    found = folded(seen(pod(0, RUNNING), pod(1, RUNNING), after=11), *of_node)
    assert (found.state, found.attempt, found.stalled_since, found.metrics) == ("running", 2, 7, {"loss": 1})
    assert found.warnings[0] == "Little room." and "though their pods run: 1." in found.warnings[1]


def test_reading_does_not_guess_how_a_deleted_workload_ended():
    found = folded(executions.read(None, seen(workload=None)))
    assert found.state == "unknown" and "`pulumi up`" in found.cause


def closed_after(count):
    claim = {"metadata": {"name": "data", "annotations": {}}}
    for number in range(1, count + 1):
        folder = f"trainup/demo/dev/train/{number}-1d"
        record = replace(RECORD, execution=number, folder=folder, output=f"/data/{folder}/output")
        claim["metadata"]["annotations"] |= records.summaries("abc123", [record.status(Event("running"))], claim)
    (last,) = records.closed("abc123", claim)
    return last, len(json.dumps(claim))


def test_a_jobs_summary_does_not_grow_with_its_executions():
    assert closed_after(40)[1] == closed_after(90)[1]


def test_what_many_jobs_have_left_on_a_volume_is_read_in_few_commands(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "ROOT", tmp_path)
    folders = [f"job {number}/1-ab" for number in range(30)]
    for number in range(1, 30, 2):
        (tmp_path / folders[number] / "logs").mkdir(parents=True)
        (tmp_path / folders[number] / "logs/node-0.starts").write_text(f"{number}\n99\n")
    files = Mock(run=Mock(side_effect=lambda *words: subprocess.check_output(words)))
    starts = [each["1-ab"].starts for each in logs.saved(files, folders)]
    assert starts == [[number] * (number % 2) for number in range(30)] and files.run.call_count == 2


def test_earlier_executions_are_told_from_the_summary_and_the_volume():
    last = replace(closed_after(4)[0], earlier={"2-1d": "stopped", "3-1d": "stopped"})
    saved = {
        "1-1d": logs.Saved([report("succeeded") | {"metrics": {"loss": 1}}], [2.0], has_output=True),
        "2-1d": logs.Saved([report("failed", cause="lost node 1")], [6.0]),
        "5-1d": logs.Saved([], [9.0]),
    }
    first, resumed, never_began, latest = (each.status() for each in executions.history(last, saved))
    assert (first.state, first.metrics, first.started_at, first.ended_at) == ("succeeded", {"loss": 1}, 2, 5)
    assert (first.cwd, first.logs) == tuple(f"/data/trainup/demo/dev/train/1-1d/{each}" for each in ("cwd", "logs"))
    assert (resumed.state, resumed.cause, resumed.output) == ("stopped", "", first.output)
    assert (never_began.execution, never_began.started_at, latest.execution, latest.open) == (3, None, 4, False)


def test_what_is_made_for_a_damaged_record_is_not_taken_for_a_record():
    labelled = replace(RECORD, workload={"kind": "TrainJob", "metadata": {"labels": {"trainup/run": RECORD.name}}})
    damaged = records.parse({**records.config_map(labelled), "data": {}})

    assert (damaged.run_id, damaged.metadata["labels"]) == ("", {"trainup/run": RECORD.name})


@pytest.mark.parametrize("can_keep_logs", [True, False])
def test_a_failed_gang_is_deleted_only_if_its_logs_are_safe(monkeypatch, can_keep_logs):
    record = replace(RECORD, logs=None, ending=records.Ending("failed"))
    gang = {"metadata": {"labels": {"trainup/run": RECORD.name}}, "spec": {"podGroupPolicy": {"volcano": {}}}}
    objects = status.RunObjects(record, RECORD.workload, [], 0, list, list, lambda: [gang])
    cluster = Mock()
    monkeypatch.setattr(records, "note", Mock())
    monkeypatch.setattr(logs, "keep", Mock(side_effect=None if can_keep_logs else KubectlError("exceeded quota")))

    assert executions.note(cluster, objects).holds_quota != can_keep_logs
    assert cluster.delete.called == can_keep_logs


def test_destroy_also_deletes_objects_that_a_failed_up_took_off_the_list(monkeypatch):
    provider, removed = hooks.ObjectsProvider(), []
    monkeypatch.setattr(hooks, "_cluster", Mock())
    monkeypatch.setattr(hooks.teardown, "remove_objects", lambda cluster, owner, stubs: removed.extend(stubs))
    before, after = ({"owner": "me", "objects": json.dumps(names)} for names in (["a", "b"], ["a"]))

    stored = provider.update("", before, after).outs
    provider.delete("", stored)

    assert removed == ["a", "b"] and not provider.diff("", stored, after).changes
