import subprocess
import sys
from datetime import UTC, datetime

from trainup.node import pod, warden

SUPERSEDED = """
import pathlib, sys, time
from trainup.node import pod
starts = pathlib.Path(sys.argv[1])
pod._give_way(starts, len(pod._note_start(starts)))
time.sleep(1.5)
print("alone", flush=True)
time.sleep(60)
"""


def test_only_a_pod_that_has_outstayed_its_grace_period_is_overdue():
    due = datetime(2030, 1, 1, 12, tzinfo=UTC).timestamp()
    leaving = {"metadata": {"deletionTimestamp": "2030-01-01T12:00:00Z"}}

    assert [warden.is_overdue(leaving, due + late) for late in (-5, 29, 31)] == [False, False, True]
    assert not warden.is_overdue({"metadata": {}}, due + 3600)


def test_a_pod_ends_once_its_successor_has_started(tmp_path):
    starts = tmp_path / "node-0.starts"
    pod._note_start(starts)
    with subprocess.Popen([sys.executable, "-c", SUPERSEDED, starts], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "alone\n"

        pod._note_start(starts)

        assert process.wait(90) == pod.STOPPED
