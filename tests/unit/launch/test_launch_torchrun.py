"""With the real torchrun, and gloo where a collective matters."""

import os
import signal
import sys
import time
import venv
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from launch_machines import archive, lives, program

from tests.support import until
from trainup.node.launch import starting
from trainup.node.launch.detaching import Detached

AWKWARD = ["two words", "", 'it\'s "so"', "$HOME;ls", "$$", "${local_rank}", "训练", "--", "--n", "-m", "--r=1", "a\nb"]


def test_every_rank_gets_its_arguments_and_torchruns_variables(machine, monkeypatch):
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "not for jobs")
    monkeypatch.setenv("PET_STANDALONE", "1")
    source = 'note(f"seen-{rank}", [sys.argv, dict(os.environ), "torch" in sys.modules])'
    machine.start(source, torchrun=True, nodes=2, procsPerNode=2, args=AWKWARD, env={"NCCL_SOCKET_IFNAME": "^mine"})

    report = machine.ended()

    assert (report.state, report.world_size, report.attempt) == ("succeeded", 4, 1)
    for rank in range(4):
        argv, env, has_torch = machine.noted(f"seen-{rank}")
        assert argv == ["main.py", *AWKWARD]
        assert not has_torch
        assert [env[name] for name in ("WORLD_SIZE", "GROUP_RANK", "LOCAL_RANK")] == [
            "4",
            f"{rank // 2}",
            f"{rank % 2}",
        ]
        assert env["GLOO_SOCKET_IFNAME"] in ("lo", "lo0")
        assert (env["NCCL_SOCKET_IFNAME"], env["CUDA_VISIBLE_DEVICES"]) == ("^mine", "")
        assert not [name for name in env if name.startswith(("PULUMI_", "PET_"))]


def test_torch_launch_passes_the_local_rank_to_a_module(machine):
    source = 'note(f"seen-{rank}", [__spec__.name, *sys.argv[1:]])'
    machine.start(source, command=None, module="main", launcher="torch-launch", procsPerNode=2, args=["$$"])

    assert machine.ended().state == "succeeded"
    assert machine.noted("seen-1") == ["main", "--local-rank=1", "$$"]


def test_blocked_ranks_restart_when_a_rank_or_its_agent_is_killed_or_suspended(machine):
    source = """
        note(f"port-{attempt}", os.environ["MASTER_PORT"]) if rank == 0 else None
        block() if attempt < 4 else None
    """
    machine.start(source, torchrun=True, nodes=2, restarts=3, silence=4)
    blows = [("pid", signal.SIGKILL), ("parent", signal.SIGKILL), ("parent", signal.SIGSTOP)]
    for attempt, (victim, blow) in enumerate(blows, 1):
        survivor, other = (machine.noted(f"ready-{attempt}-{rank}") for rank in (0, 1))
        os.kill(other[victim], blow)
        port = machine.noted(f"port-{attempt + 1}")
        assert not any(map(lives, [*survivor.values(), *other.values()]))
        assert port != machine.noted(f"port-{attempt}")

    report = machine.ended()

    assert (report.state, report.attempt) == ("succeeded", 4)
    assert "Attempt 1 failed. Rank 1 on node 1 (alpha) was killed by SIGKILL" in machine.log()
    assert "Attempt 2 failed. torchrun on node 1 (alpha) died" in machine.log()
    assert "Attempt 3 failed. torchrun on node 1 (alpha) has been silent" in machine.log()


def test_a_restart_forks_its_agent_and_needs_no_forker_to_go_on(machine):
    source = """
        def parent_of(pid):
            return int(open(f"/proc/{pid}/stat").read().rpartition(")")[2].split()[1])
        note(f"seen-{attempt}", [parent_of(os.getppid()), "torch" in sys.modules, os.getcwd()])
        block() if attempt < 3 else None
    """
    record = machine.start(source, torchrun=True, restarts=2)
    os.kill(machine.noted("ready-1-0")["pid"], signal.SIGKILL)
    second, (forker, *_) = machine.noted("ready-2-0"), machine.noted("seen-1")
    assert b"fork" in Path(f"/proc/{forker}/cmdline").read_bytes().split(b"\0")
    assert machine.noted("seen-2") == [forker, False, record.cwd]

    for pid in (forker, second["pid"]):
        os.kill(pid, signal.SIGKILL)

    assert (machine.ended().state, machine.noted("seen-3")[1:]) == ("succeeded", [False, record.cwd])


def waiting_ahead(machine, **fields):
    """A request, its supervisor, and the process that imports torchrun for it."""
    request = machine.request(script="main.py", python=sys.executable, gpus=0, **fields)
    early = Detached.ahead_of(request, machine.root)

    def forker():
        ours = (each for each in psutil.process_iter(["cmdline"]) if str(machine.root) in (each.info["cmdline"] or ()))
        with suppress(psutil.NoSuchProcess):
            return next((child.pid for each in ours for child in each.children() if "fork" in child.cmdline()), None)

    return request, early, until(forker)


def test_a_torchrun_that_was_imported_ahead_gives_the_ranks_all_of_the_job(machine):
    source = """
        import packed
        grandparent = open(f"/proc/{os.getppid()}/stat").read().rpartition(")")[2].split()[1]
        note("seen", [int(grandparent), os.environ["NOTE"], os.environ["KEY"], os.environ["PWD"], os.getcwd()])
    """
    given = {"env": {"NOTE": "in ${TRAINUP_OUTPUT}"}, "secretEnv": {"KEY": "plover7"}, "importPaths": ["src"]}
    request, early, forker = waiting_ahead(machine, **given)
    assert not machine.root.exists()

    starting.start(request, [archive({"main.py": program(source), "src/packed.py": ""})], early=early)
    early.dismiss()

    report = machine.ended()
    assert report.state == "succeeded", report.cause
    assert machine.noted("seen") == [forker, f"in {report.output}", "plover7", report.cwd, report.cwd]


def test_a_supervisor_that_gets_no_run_leaves_nothing(machine):
    _, early, forker = waiting_ahead(machine)

    early.dismiss()

    assert not lives(forker) and not machine.root.exists()


@pytest.mark.parametrize(
    "job", [{"env": {"LD_LIBRARY_PATH": "/opt"}}, {"python": "/opt/python"}, {"command": ["true"]}]
)
def test_torchrun_is_not_imported_ahead_where_the_job_may_need_another(machine, job):
    assert Detached.ahead_of(machine.request(**{"python": sys.executable, **job}), machine.root) is None


def test_the_cause_is_the_rank_that_raised_even_if_its_peer_dies_first_and_it_hangs(machine):
    source = """
        import threading, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        dist.all_reduce(torch.ones(1))
        if rank == 0:
            ready()
            dist.all_reduce(torch.ones(1))
        wait_for("ready-1-0")
        threading.Thread(target=time.sleep, args=[600]).start()
        try:
            raise ValueError("bad batch " + os.environ["KEY"])
        finally:
            dist.destroy_process_group()
    """
    machine.start(source, torchrun=True, nodes=2, secretEnv={"KEY": "plover7-plover7"})

    report = machine.ended()

    assert report.state == "failed"
    assert report.cause.startswith("Rank 1 on node 1 (alpha) raised an exception:\nTraceback")
    assert report.cause.endswith("ValueError: bad batch [secret]")


def test_a_rank_may_checkpoint_undisturbed_after_its_neighbour_has_died_of_the_stop(machine):
    source = """
        terms = []
        if rank == 0:
            signal.signal(signal.SIGTERM, lambda *_: terms.append(1))
        loader = subprocess.Popen(["sleep", "600"])
        ready()
        wait_for("go")
        note("saved", [len(terms), loader.poll()])
    """
    output = Path(machine.start(source, torchrun=True, procsPerNode=2).output)
    neighbour = [machine.noted(f"ready-1-{rank}") for rank in (0, 1)][1]["pid"]

    machine.stop(wait=False)
    until(lambda: not lives(neighbour))
    # By now a plain torchrun would have signalled the survivor, and started its own clock.
    time.sleep(0.5)
    (output / "go").touch()

    assert machine.noted("saved") == [1, None]
    assert machine.ended().state == "stopped"


def test_a_python_without_torch_is_named(machine, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    python = str(tmp_path / "bare/bin/python")
    machine.start(torchrun=True, nodes=2, python=python)

    assert f"has no torch in {python}" in machine.ended().cause


def test_a_command_may_be_torchrun_itself(machine):
    command = [sys.executable, "-m", "torch.distributed.run", "main.py"]
    machine.start("1 / (rank - 1)", command=command, procsPerNode=2)

    cause = machine.ended().cause

    assert "ZeroDivisionError" in cause
    assert "ChildFailedError" not in cause
