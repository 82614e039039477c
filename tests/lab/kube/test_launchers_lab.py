"""DeepSpeed, Open MPI and Horovod as TrainJobs, under each release of Trainer. The tests of a release run in order."""

import pytest

from tests.support import project_in, until

from .. import kube
from ..swarm import programs
from . import mpi_images, scripts, users
from .users import on_volume, pods_of

pytestmark = pytest.mark.extended

JOBSETS = {"v2.1.0": "v0.10.1", "v2.3.0": "v0.12.0"}
NAMESPACE, TOKEN, KEY = "demo-dev", "planted-5e1d-$(HOME)", "planted-0c77"
SUM = {"script": "payloads/mpi_sum.py", "launcher": "mpirun", "nodes": 2, "wait": "finished"}


@pytest.fixture(scope="module", params=JOBSETS)
def lab(request):
    with kube.start("trainer", [f"trainer-{request.param}", f"jobset-{JOBSETS[request.param]}"]) as started:
        mpi_images.stock(started.registry)
        gang = {"deepspeed-distributed": {"gang": {"queue": "default"}}}
        started.config["trainup:target"]["trainer"] = {"version": request.param, "runtimes": gang}
        yield started


@pytest.fixture(scope="module")
def project(lab, empty, tmp_path_factory):
    with project_in(lab, tmp_path_factory.mktemp("launchers"), passphrase="not empty") as made:
        made.add_payloads()
        yield made


def test_open_mpi_finishes_on_any_number_of_nodes_as_any_user_and_on_a_torch_runtime_too(lab, project):
    lent = mpi_images.lend(lab.registry, mpi_images.OPEN_MPI_5, programs.openmpi_env())
    as_mpiuser = {"podPatch": {"securityContext": {"runAsUser": 1000}}}
    (folder := on_volume(lab, "/data/trainup/demo/dev/user")).mkdir(parents=True)
    folder.chmod(0o777)
    project.set_jobs(
        {
            "five": SUM | lent | {"nodes": 3, "procsPerNode": 2},
            "one": SUM | {"nodes": 1, "procsPerNode": 2},
            "user": SUM | {"kubernetes": as_mpiuser},
            "torch": SUM | lent | {"kubernetes": lent["kubernetes"] | {"runtime": "torch-distributed"}},
        }
    )
    project.up()

    runs = project.runs()
    assert {name: run["metrics"]["sum"] for name, run in runs.items()} == {"five": 21, "one": 3, "user": 3, "torch": 3}
    assert (on_volume(lab, runs["user"]["output"]) / "metrics.json").stat().st_uid == 1000
    assert [len(pods_of(lab.node, job, NAMESPACE)) for job in ("five", "one")] == [3, 1]
    groups = lab.node.get("podgroups", f"--namespace={NAMESPACE}")["items"]
    assert sorted(each["spec"]["minMember"] for each in groups) == [1, 2, 3]
    assert "rank 5 of 6" in project.trainup("logs", "five", "--node", "2")
    project.assert_settled()


def test_deepspeed_finishes_in_an_image_like_kubeflows_and_horovod_on_mpich(lab, project):
    horovod = mpi_images.lend(lab.registry, mpi_images.HOROVOD, programs.horovod_env())
    project.set_jobs(
        {
            "ds": SUM | {"script": "payloads/deepspeed_fit.py", "launcher": "deepspeed"},
            "hvd": SUM | horovod | {"script": "payloads/horovod_sum.py", "launcher": "horovod"},
        }
    )
    project.up()

    runs = project.runs()
    assert runs["ds"]["metrics"]["worldSize"] == 2 and runs["ds"]["metrics"]["error"] < 0.05
    assert "mpirun starts DeepSpeed's ranks" in project.trainup("logs", "ds")
    assert runs["hvd"]["metrics"] == {"worldSize": 2, "sum": 3}


def test_an_image_that_lacks_the_programs_is_told_what_to_add_and_is_not_restarted(project):
    project.set_jobs({"bare": SUM | {"image": "pytorch/pytorch:lab", "restarts": 3}})
    said = " ".join(project.refused().split())
    assert "lacks mpirun, sshd, ssh, ssh-keygen, which launcher: mpirun needs" in said
    assert "openmpi-bin" in said and "openssh-server" in said
    assert project.status("bare")["attempt"] == 1


def test_a_rank_that_raises_is_the_cause(project):
    project.write("failing/train.py", scripts.FAILING)
    project.set_jobs({"failing": SUM | {"script": "failing/train.py"}})
    said = project.refused()
    assert "Rank 1 on node 1" in said and "ValueError: the loss is not finite" in said
    assert "the loss is not finite" in project.trainup("logs", "failing")


def test_the_group_restarts_after_a_failure_and_after_losing_node_0_and_a_stop_lets_all_save(lab, project):
    project.write("mpi/main.py", scripts.MPI_FAILS_ONCE)
    job = {"script": "mpi/main.py", "args": ["a $(b) 'c"], "restarts": 2, "wait": "started"}
    project.set_jobs({"mpi": SUM | job | {"kubernetes": {"envFromSecrets": "own"}}})
    metadata = {"name": "own", "namespace": NAMESPACE}
    lab.node.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"KEY": KEY}})
    project.pulumi("config", "set", "--secret", "--path", "trainup:overrides.mpi.env.TOKEN", TOKEN)
    project.up()
    output = on_volume(lab, project.runs()["mpi"]["output"])
    until(lambda: len(list(output.glob("met-*"))) == 2, 400, interval=0.5)
    assert project.status("mpi")["attempt"] == 2
    assert not users.holds(lab.sandbox.run(["ps", "-ewwo", "args"]), TOKEN)
    assert {note.read_text() for note in output.glob("met-*")} == {KEY}
    # Some launchers pass all their variables on in command lines.
    given = lab.sandbox.run(["sh", "-c", "cat /proc/$(pgrep -x mpirun)/environ"])
    assert "TRAINUP_HOSTFILE" in given and not users.holds(given, TOKEN) and not users.holds(given, KEY)

    (leader,) = (name for pod in pods_of(lab.node, "mpi", NAMESPACE) if "launcher" in (name := pod["metadata"]["name"]))
    lab.node.kubectl("delete", "pod", leader, f"--namespace={NAMESPACE}", "--wait=false")
    until(lambda: len(list(output.glob("met-*"))) == 4, 400, interval=0.5)
    assert project.status("mpi")["state"] == "running"

    project.trainup("stop", "mpi")
    logs = project.trainup("logs", "mpi")
    assert "ZeroDivisionError" in logs and logs.count("""2 ranks have met: ["a $(b) 'c"] [secret]""") == 4
    assert logs.count("rank 0 saved") == logs.count("rank 1 saved") == 2
    assert project.status("mpi")["state"] == "stopped"
    lab.node.kubectl("delete", "secret", "own", f"--namespace={NAMESPACE}")


def test_destroy_leaves_only_the_data(lab, empty, project):
    project.destroy()
    users.assert_only_data_is_left(lab.node, empty, NAMESPACE)
