"""SSH and the launchers without a swarm: on a spare port, between hosts that name their interfaces differently."""

import pytest

from tests.support import until

from .. import packages
from ..hosts import checks
from ..hosts.host import USER
from . import IMAGE, lend, programs

PAIR = ["h1", "h2"]
FAILS_ONCE = """\
import os, signal, sys, time
from mpi4py import MPI
world = MPI.COMM_WORLD
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(2 * world.rank), print("saved", flush=True), os._exit(1)))
world.barrier()
if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    assert "PYTHONPATH" not in os.environ
    1 / (world.rank - 1)
    world.barrier()
print("second attempt:", world.allreduce(1), sys.argv[1:], os.environ["TOKEN"])
time.sleep(600)
"""


def use_plain_hosts(project, runtime):
    project.volumes.clear()
    project.use_hosts(*PAIR)
    project.target.update(kind="hosts", runtime=runtime)


@pytest.mark.extended
def test_mpirun_in_containers_restarts_and_gives_every_rank_its_time_to_save(lab, project):
    use_plain_hosts(project, "docker")
    image, mount = lend(lab, PAIR, programs.openmpi_env())
    project.target["docker"]["mounts"] = [mount]
    project.write("mpi/main.py", FAILS_ONCE)
    job = {"script": "mpi/main.py", "launcher": "mpirun", "nodes": 2, "args": ["a $b 'c"], "restarts": 1}
    project.jobs["mpi"] = {**job, "image": image, "env": {"TOKEN": project.secret("kestrel-9")}}
    project.jobs["bare"] = {"hold": True, "nodes": 2}

    assert "Add the packages openssh-server and openssh-client" in " ".join(project.up(code=None).split())

    def logs():
        return project.attempt("trainup", "logs", "mpi").stdout

    said = until(lambda: (text := logs()).count("second attempt") == 2 and text, 120, what="the restart")
    assert "Attempt 1 failed. Rank 1 on node 1 (h2) raised an exception" in said
    assert "ZeroDivisionError" in said
    assert said.count("""second attempt: 2 ["a $b 'c"] [secret]""") == 2
    checks.assert_nowhere(project, "kestrel-9", but="saved.json")
    project.trainup("stop", "mpi")
    assert logs().count("saved") == 2


@pytest.mark.extended
def test_deepspeed_and_horovod_finish_in_containers(lab, project):
    use_plain_hosts(project, "docker")
    horovod, mount = lend(lab, PAIR, programs.horovod_env())
    project.target["docker"]["mounts"] = [mount]
    pair = {"nodes": 2, "wait": "finished"}
    project.jobs["ds"] = {"script": "payloads/deepspeed_fit.py", "launcher": "deepspeed", "image": IMAGE, **pair}
    project.jobs["hvd"] = {"script": "payloads/horovod_sum.py", "launcher": "horovod", "image": horovod, **pair}

    project.up()

    runs = project.runs()
    assert (runs["ds"]["metrics"]["worldSize"], runs["ds"]["metrics"]["error"] < 0.05) == (2, True)
    assert runs["hvd"]["metrics"] == {"worldSize": 2, "sum": 3}


def test_held_processes_let_in_each_other_and_no_stranger(lab, project):
    use_plain_hosts(project, "process")
    del project.target["docker"], project.config["trainup:mirrors"]
    project.target["defaults"]["python"] = str(packages.torch_env() / "bin/python")
    project.jobs["desk"] = {"hold": True, "nodes": 2}
    h2, before = lab.hosts["h2"], checks.inventories(lab)
    project.up()

    assert project.trainup("shell", "desk", "-c", "ssh h2 'hostname; echo $PET_NODE_RANK'") == "h2\n1\n"
    project.trainup("shell", "desk", "1", "-c", "exit 3", code=None)
    [listening] = [line for line in checks.inventories(lab) - before if line.startswith("h2 listens")]
    address, port = listening.split()[-1].split(":")
    assert address == h2.address
    # This key opens the host's own sshd.
    stranger = ["ssh", "-oBatchMode=yes", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", "-i", lab.key]
    assert lab.sandbox.succeeds([*stranger, f"{USER}@{address}", "true"])
    assert not lab.sandbox.succeeds([*stranger, "-p", port, f"{USER}@{address}", "true"])

    project.destroy()
    assert checks.inventories(lab) == before
