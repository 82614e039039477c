"""One node with an exec server. Several, and the real launchers, run in the swarm lab."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support import until


def log_in(machine, *words, **options):
    until(lambda: machine.report().state == "running")
    login = ["/bin/sh", f"{machine.report().native.exec_folder}/login", *words]
    return subprocess.Popen(login, stdout=subprocess.PIPE, text=True, **options)


def test_a_login_has_the_jobs_environment_and_goes_with_the_run(machine):
    folder = Path(
        machine.start(hold=True, command=None, secretEnv={"KEY": "plover7"}, procsPerNode=2).native.exec_folder
    )
    script = 'trap "echo saved; exit" TERM; echo "$KEY $PET_NPROC_PER_NODE" *.py; cat "$TRAINUP_HOSTFILE"; read never'

    with log_in(machine, "sh", "-c", script, stdin=subprocess.PIPE) as login:
        assert [login.stdout.readline() for _ in range(2)] == ["plover7 2 main.py\n", "127.0.0.1 slots=2\n"]
        assert not any(b"plover7" in file.read_bytes() for file in folder.iterdir() if file.is_file())
        assert folder.stat().st_mode & 0o777 == 0o700

        assert machine.stop(wait=True).state == "stopped"
        assert login.stdout.read() == "saved\n"
    assert not folder.exists()


def test_a_held_node_outlasts_the_failure_of_its_program(machine):
    machine.start("1 / 0", hold=True)

    until(lambda: machine.report().attempt and "The node is held open" in machine.log())

    assert log_in(machine, "echo", "still here").communicate()[0] == "still here\n"


@pytest.mark.parametrize(("launcher", "words"), [("deepspeed", "pip install deepspeed"), ("mpirun", "openmpi-bin")])
def test_a_missing_launcher_is_named_with_its_package(machine, launcher, words):
    machine.start(launcher=launcher, env={"PATH": os.devnull})

    assert words in machine.ended().cause
