"""One cluster's life under Trainer v2.1.0. The tests build on each other, since installing takes a minute."""

import hashlib
import json
import random
import time

import pytest

from tests.support import UP, project_in, until

from .. import kube
from . import mpi_images, scripts, sdk, users
from .node import MIRROR
from .users import beginnings, inventory, on_volume, pods_of

PASSWORD = "planted-7f3a9c-$(HOME)"
TEAM_TARGET = {"kind": "kubernetes", "namespace": "training"}
NOT_YAML = "\x01\x7f\x85\u2028\ufffe\U0001f600 \\u00e9"
AWKWARD = ["$(HOME)", "$$", "a b", "", "'\"", "é\n✓"]


@pytest.fixture(scope="module")
def lab():
    with kube.start("trainer") as started:
        yield started


@pytest.fixture(scope="module")
def platform(lab, empty, tmp_path_factory):
    """The example's stack, which installs Trainer."""
    settings = users.example(lab, "trainer")
    topology = {"mode": "hard", "highestTierAllowed": 1}
    settings["target"]["trainer"]["runtimes"]["torch-distributed"]["gang"]["networkTopology"] = topology
    with project_in(lab, tmp_path_factory.mktemp("platform"), jobs=users.project_jobs(), **settings) as project:
        project.add_payloads()
        yield project


@pytest.fixture(scope="module")
def team(lab, tmp_path_factory):
    """Another stack, which finds Trainer there and uses the first stack's claim as an existing one."""
    claim = lab.node.get("pvc", "--namespace=training")["items"][0]["metadata"]["name"]
    settings = {
        "target": TEAM_TARGET,
        "volumes": {"data": {"mount": "/data", "existingClaim": claim}},
    }
    with project_in(lab, tmp_path_factory.mktemp("team"), "team", passphrase="not empty", **settings) as project:
        yield project


def await_no_gang(lab, job):
    """Volcano would reserve room for a PodGroup, and Kueue would start a suspended TrainJob again."""
    until(
        lambda: f"/{job}-" not in lab.node.kubectl("get", "trainjobs,podgroups", "--namespace=training", "-oname"), 90
    )


def test_preview_changes_nothing_and_warns_of_a_topology_that_cannot_schedule(lab, empty, platform):
    output = platform.preview()
    assert "TrainJob allreduce" in output and "has no HyperNode of tier 1" in output
    assert inventory(lab.node) == empty


def test_one_up_takes_an_empty_cluster_to_a_trained_classifier(lab, platform):
    platform.up()
    users.assert_trained(lab, platform.runs())
    runtimes = lab.node.get("clustertrainingruntimes")["items"]
    assert len(runtimes) == 6
    assert json.dumps(runtimes).count('"image": "') == json.dumps(runtimes).count(f'"image": "{MIRROR}/')
    assert {pod["spec"]["schedulerName"] for pod in pods_of(lab.node, "allreduce", "training")} == {"volcano"}
    group = lab.node.get("podgroups", "--namespace=training")["items"][0]["spec"]
    assert (group["minMember"], group["queue"], group["networkTopology"]["mode"]) == (4, "default", "hard")
    assert "rank 3 of 4" in platform.trainup("logs", "allreduce")


def test_the_kubeflow_sdk_lists_our_runtimes_and_jobs(lab, platform):
    lab.node.kubectl("wait", "trainjobs", "--all", "--namespace=training", "--for=condition=Complete", "--timeout=60s")
    listed = sdk.listing(lab, "training")
    assert {"torch-distributed", "deepspeed-distributed", "torchtune-qwen2.5-1.5b"} <= set(listed["runtimes"])
    jobs = {name.split("-")[0]: about for name, about in listed["jobs"].items()}
    assert jobs == {"allreduce": ["Complete", 4], "digits": ["Complete", 2]}


def test_any_text_survives_being_applied(lab, platform):
    program = (
        "from trainup.targets.kubernetes import cluster, objects; lab = cluster.Cluster(); "
        f"sent = objects.new('ConfigMap', 'text', 'default', data={{'a': {NOT_YAML!a}}}); lab.apply([sent]); "
        "print(ascii(lab.live([sent])[0]['data']['a'])); lab.delete('ConfigMap', 'text', 'default')"
    )
    assert platform.run("python", "-c", program).strip() == ascii(NOT_YAML)


def test_changes_by_hand_are_shown_and_repaired_but_a_job_that_was_cleaned_up_is_not_rerun(lab, platform):
    node, runs = lab.node, platform.runs()
    image = "/spec/template/spec/replicatedJobs/0/template/spec/template/spec/containers/0/image"
    edit = json.dumps([{"op": "replace", "path": image, "value": "edited"}])
    node.kubectl("patch", "clustertrainingruntime", "torch-distributed", "--type=json", "-p", edit)
    node.kubectl("delete", "clustertrainingruntime", "mlx-distributed")
    node.kubectl("delete", "trainjob", "--namespace=training", "--selector=trainup/job=allreduce")
    output = platform.preview()
    assert "containers[0].image was changed by hand" in output and "mlx-distributed" in output
    platform.up()
    assert "edited" not in node.kubectl(
        "get", "clustertrainingruntime", "torch-distributed", "mlx-distributed", "-oyaml"
    )
    platform.assert_settled()
    platform.up("--refresh")
    assert platform.runs() == runs
    assert not node.get("trainjobs", "--namespace=training", "--selector=trainup/job=allreduce")["items"]


def test_a_second_stack_that_insists_on_installing_trainer_is_told_whose_it_is(lab, tmp_path):
    with project_in(lab, tmp_path, "rival", target={"kind": "kubernetes", "trainer": {"install": True}}) as rival:
        assert "the stack demo/dev has already installed Kubeflow Trainer" in rival.refused()


def test_files_do_not_replace_what_somebody_else_put_on_a_claim(lab, team):
    labels = on_volume(lab, "/data/mnist/t10k-labels-idx1-ubyte.gz")
    theirs, volume = labels.read_bytes(), team.volumes["data"]
    team.write("mine.gz", "something else")
    team.set(volumes={"data": {**volume, "files": {f"mnist/{labels.name}": "mine.gz"}}})
    said = team.refused()
    assert "which this stack did not put there" in said and "Traceback" not in said
    assert labels.read_bytes() == theirs
    team.set(volumes={"data": volume})


def test_large_code_arguments_and_secrets_arrive_and_no_secret_leaks(lab, team):
    weights = random.Random(0).randbytes(3 << 20)
    team.write("code/witness.py", scripts.WITNESS).with_name("weights.bin").write_bytes(weights)
    patch = {"containers": [{"name": "node", "env": [{"name": "PATCHED", "value": "yes"}]}]}
    job = {"command": ["python", "witness.py"], "code": "code", "args": AWKWARD, "env": {"TEXT": "$(HOME) $$"}}
    more = {"resources": {"shm": "256Mi"}, "kubernetes": {"podPatch": patch}, "wait": "finished"}
    team.set_jobs({"Wit_ness": job | more})
    team.pulumi("config", "set", "--secret", "--path", "trainup:overrides.Wit_ness.env.PASSWORD", PASSWORD)
    output = team.up()
    run = team.runs()["Wit_ness"]
    assert run["metrics"] == {
        "args": AWKWARD,
        "text": "$(HOME) $$",
        "password": hashlib.sha256(PASSWORD.encode()).hexdigest(),
        "weights": hashlib.sha256(weights).hexdigest(),
        "shm": 256 << 20,
        "patched": "yes",
        "history": list(range(2000)),
    }
    logs = team.trainup("logs", "Wit_ness")
    assert "the password is" in logs and "trainup-report" not in logs
    cluster = lab.node.kubectl("get", "trainjobs,trainingruntimes,configmaps,pods", "--namespace=training", "-oyaml")
    places = [output, logs, cluster, team.pulumi("stack", "export"), team.trainup("render")]
    places += [path.read_text() for path in on_volume(lab, run["logs"]).iterdir()]
    assert not [place for place in places if users.holds(place, PASSWORD)]
    team.set(overrides=None)


def test_a_stock_torchtune_runtime_runs_its_initializers_and_then_its_recipe(lab, team):
    team.set_jobs({"tune": scripts.TORCHTUNE})
    team.set(notify="http://127.0.0.1:9/")
    assert "notify: tune posts nothing" in team.up()
    team.set(notify=None)
    users.assert_tuned(lab, team)


def test_deepspeed_and_open_mpi_each_finish_on_two_nodes_of_the_mpi_runtime(lab, team):
    mpi_images.stock(lab.registry)
    team.add_payloads()
    pair = {"nodes": 2, "wait": "finished"}
    fit = {"script": "payloads/deepspeed_fit.py", "launcher": "deepspeed", "image": mpi_images.PDSH, **pair}
    team.set_jobs({"ds": fit, "mpi": {"script": "payloads/mpi_sum.py", "launcher": "mpirun", **pair}})
    team.up()
    runs = team.runs()
    assert runs["ds"]["metrics"]["worldSize"] == 2 and runs["ds"]["metrics"]["error"] < 0.05
    assert runs["mpi"]["metrics"] == {"worldSize": 2, "sum": 3}
    assert "rank 1 of 2" in team.trainup("logs", "mpi", "--node", "1")
    listed = sdk.listing(lab, "training")["jobs"]
    assert [about for name, about in listed.items() if name.startswith("mpi-")] == [["Complete", 2]]


def test_a_failing_script_fails_up_with_its_traceback(lab, team):
    team.write("failing/train.py", scripts.FAILING)
    team.set_jobs({"failing": {"script": "failing/train.py", "nodes": 2, "wait": "finished"}})
    process = team.start("pulumi", "--non-interactive", *UP)
    output = "".join(iter(process.stdout.readline, ""))
    failed_at = time.time()
    assert process.wait() != 0
    assert "in diverge" in output and "ValueError: the loss is not finite" in output
    assert team.runs()["failing"]["state"] == "failed"
    reports = on_volume(lab, team.runs()["failing"]["logs"]).glob("node-*.json")
    delay = failed_at - min(json.loads(each.read_text())["at"] for each in reports)
    print(f"up failed {delay:.1f} s after the first pod's exit")
    await_no_gang(lab, "failing")
    assert "the loss is not finite" in team.trainup("logs", "failing")


def test_a_pod_that_cannot_start_is_reported_and_holds_no_correction_back(team):
    idle = {"command": "python -c pass", "wait": "finished"}
    team.set_jobs({"stuck": idle | {"image": "pytorch/pytorch:misspelt"}})
    assert "pytorch/pytorch:misspelt" in team.refused()
    team.set_jobs({"stuck": idle | {"kubernetes": {"nodeSelector": {"pool": "none"}}}})
    team.set(target=TEAM_TARGET | {"pendingTimeout": "3s"})
    said = team.refused()
    team.set(target=TEAM_TARGET)
    assert "didn't match Pod's node affinity/selector" in said


def test_a_killed_up_starts_no_second_copy_and_a_deleted_pod_restarts_the_group(lab, team):
    team.set_jobs({"counter": scripts.counter(restarts=1, wait="finished")})
    team.kill_up_when(lambda: pods_of(lab.node, "counter", "training"))
    team.set_jobs({"counter": scripts.counter(restarts=1)})
    team.up()
    output = team.runs()["counter"]["output"]
    until(lambda: beginnings(lab, output, 0) and beginnings(lab, output, 1), 400, interval=0.5)
    assert len(lab.node.get("trainjobs", "--namespace=training", "--selector=trainup/job=counter")["items"]) == 1

    victim = pods_of(lab.node, "counter", "training")[1]["metadata"]["name"]
    lab.node.kubectl("delete", "pod", victim, "--namespace=training", "--wait=false")
    until(lambda: len(beginnings(lab, output, 0)) == len(beginnings(lab, output, 1)) == 2, 400, interval=0.5)
    assert beginnings(lab, output, 0)[1] > 0 and beginnings(lab, output, 1)[1] > 0
    assert team.status("counter")["state"] == "running"


def test_trainer_is_not_removed_while_another_stack_uses_it(lab, platform):
    output = platform.pulumi("destroy", "--yes", "--skip-preview", code=None)
    assert "Kubeflow Trainer is still used by" in output and "counter-" in output
    assert len(lab.node.get("deployments", "--namespace=kubeflow-system")["items"]) == 2
    assert [pod["status"]["phase"] for pod in pods_of(lab.node, "counter", "training")] == ["Running"] * 2


def test_stop_lets_the_run_save_and_its_logs_outlive_the_pods(lab, team):
    team.trainup("stop", "counter")
    await_no_gang(lab, "counter")
    assert team.status("counter")["state"] == "stopped"
    logs = team.trainup("logs", "counter")
    assert logs.count("node 0 saved step") == logs.count("node 1 saved step") == 2


def test_destroy_leaves_only_the_data_even_with_the_controller_down(lab, empty, platform, team):
    team.destroy()
    assert len(lab.node.get("clustertrainingruntimes")["items"]) == 6
    lab.node.kubectl("scale", "deployments", "--all", "--replicas=0", "--namespace=kubeflow-system")
    platform.destroy()
    users.assert_only_data_is_left(lab.node, empty, "training")
    assert list(on_volume(lab, "/data").rglob("step-*.pt"))
