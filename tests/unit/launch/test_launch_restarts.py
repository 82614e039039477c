"""Which failures get another attempt, and what a restart waits for."""

import os
import sys
from pathlib import Path

import pytest

from tests.support import until
from trainup.node.launch import mounts

GPU = "GPU-aaaaaaaa-0000-0000-0000-000000000000"
CANNOT_HEAL = {
    "a missing module": "import no_such_module",
    "a missing name": "from json import no_such_name",
    "a syntax error": "def broken(:",
    "an unknown option": "import argparse; argparse.ArgumentParser().parse_args(['--typo'])",
    "a missing option": "import argparse; p = argparse.ArgumentParser(); p.add_argument('x'); p.parse_args([])",
}
MAY_HEAL = {
    "it prints further steps": "print('step', attempt * 100); raise RuntimeError('CUDA error')",
    "it prints late steps": "print('step', 20000 + attempt); raise RuntimeError('CUDA error')",
    "it prints after a logged traceback": """
        print("Traceback (most recent call last):\\n  File 'x.py', line 1\\nOSError: handled\\nstep", attempt)
        raise RuntimeError("CUDA error")
    """,
    "it saves": "(out / 'model.pt').write_text(str(attempt)); raise RuntimeError('CUDA error')",
    "it saves beside its code": "pathlib.Path(f'{attempt}.pt').write_text('x'); raise RuntimeError('CUDA error')",
    "it fails elsewhere": "[lambda: 1 / 0, lambda: {}[0]][attempt % 2]()",
    "it is killed": "os.kill(os.getpid(), signal.SIGKILL)",
    "it only exits": "sys.exit(2)",
    "it logs an import error, and then crashes": """
        import traceback
        try:
            import optional_module
        except ImportError:
            traceback.print_exc()
        os.kill(os.getpid(), signal.SIGTERM)
    """,
}


@pytest.mark.parametrize("source", CANNOT_HEAL.values(), ids=CANNOT_HEAL)
def test_a_failure_that_cannot_heal_uses_no_restart(machine, source):
    machine.start(source, restarts=9, nodes=2)

    ended = machine.ended()

    assert (ended.state, ended.attempt) == ("failed", 1)
    assert ended.cause.startswith("It is not restarted, since no restart would mend this failure.")


def test_the_same_traceback_twice_with_no_progress_ends_the_run(machine):
    source = """
    print(time.strftime("%Y-%m-%d %H:%M:%S"), f"loaded in {time.monotonic() % 1:.5f} s at {id(out):#x}")
    (out / f"events.out.tfevents.{attempt}").write_text("header")
    with open("train.log", "a") as log:
        log.write("begun")
    raise ValueError(f"bad sample in process {os.getpid()}")
    """
    machine.start(source, restarts=9)

    ended = machine.ended()

    assert (ended.state, ended.attempt) == ("failed", 2)
    assert "ValueError: bad sample" in ended.cause and "twice, with no progress between" in ended.cause


@pytest.mark.parametrize("source", MAY_HEAL.values(), ids=MAY_HEAL)
def test_any_other_failure_gets_every_restart(machine, source):
    machine.start(source, restarts=2, checks="off")

    ended = machine.ended()

    assert (ended.state, ended.attempt) == ("failed", 3)
    assert "not restarted" not in ended.cause


def test_an_import_that_has_worked_before_is_tried_again(machine):
    machine.start("attempt == 1 and sys.exit(1); attempt == 2 and __import__('on_a_late_share')", restarts=9)

    ended = machine.ended()

    assert (ended.state, ended.attempt) == ("succeeded", 3)


def test_a_restart_waits_for_the_dead_ranks_gpu_memory(machine, plug_in):
    plug_in(f"{GPU} memory.used=900")
    status = machine.start("ready(); attempt > 1 or wait_for('die') or sys.exit(1)", restarts=1, gpus=1)
    machine.noted("ready-1-0")
    plug_in(f"{GPU} memory.used=30000")
    Path(status.output, "die").touch()

    until(lambda: "node 0 (alpha) waits for the memory of GPU 0 to be freed." in machine.report().warnings)
    assert machine.report().attempt == 1

    plug_in(f"{GPU} memory.used=1000")
    ended = machine.ended()
    assert (ended.state, ended.attempt, ended.warnings) == ("succeeded", 2, ())


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_restart_waits_for_a_share_that_has_gone(machine, tmp_path, comes_back):
    (share := tmp_path / "share").mkdir()
    source = f"attempt > 1 or os.rmdir({str(share)!r}) or sys.exit(1)"
    machine.start(source, restarts=1, mounts=[str(share)], rejoinTimeout=60 if comes_back else 1)

    if comes_back:
        until(lambda: any(f"waits for {share} to be mounted" in each for each in machine.report().warnings))
        share.mkdir()
    ended = machine.ended()

    assert (ended.state, ended.attempt) == (("succeeded", 2) if comes_back else ("failed", 1))
    assert comes_back or f"has waited 1 s (rejoinTimeout) for {share} to be mounted" in ended.cause


@pytest.mark.skipif(sys.platform != "linux" or not os.path.ismount("/dev/shm"), reason="it needs a mount")
def test_an_empty_folder_does_not_pass_for_the_mount_that_was_there(tmp_path):
    (place := tmp_path / "data").symlink_to("/dev/shm")
    surveyed = mounts.survey([str(place), str(tmp_path / "never there")])
    assert mounts.missing(surveyed) == ""

    place.unlink()
    place.mkdir()

    assert mounts.missing(surveyed) == f"{place} to be mounted and to answer"
