"""Four real ranks that hang in different ways, and what the user is told of it."""

import json
import time
from datetime import datetime
from pathlib import Path

import pytest

from tests.support import until, webhook

from .. import hosts
from ..kube import node
from . import places

CODE = Path(__file__).with_name("hangs")
SECRET = "plover-8 $HOME"
pytestmark = pytest.mark.slow
place = places.fixture(in_ci=("local",))


def line_with(file, text):
    [number] = (number for number, line in enumerate((CODE / file).read_text().splitlines(), 1) if text in line)
    return f"{file}:{number}"


OTHERS = f"in all_reduce ({line_with('train.py', '# the others')})"
SKIPPED = f"rank 2 waits in barrier ({line_with('train.py', '# in place of')})"
HANGS = {
    "skipped": SKIPPED,
    "loader": f"rank 2 waits for data ({line_with('train.py', 'enumerate(loader)')}), "
    f"with a worker in load_batch ({line_with('data.py', '# for ever')})",
    "stopped": "rank 2 is stopped by a signal (SIGSTOP)",
}


@pytest.fixture
def hook(place):
    address = node.ADDRESS if place.is_cluster else hosts.LAPTOP if place.lab else "127.0.0.1"
    with webhook.listening(address=address, sandbox=place.lab and place.lab.sandbox) as hook:
        place.project.set(notify=place.project.secret(hook.url))
        yield hook
    everything = place.project.transcript + place.project.state_file().read_text()
    assert "avocet" not in everything + json.dumps(hook.notices) and "plover" not in json.dumps(hook.notices)


def start(place, name, **settings):
    for file in CODE.glob("*.py"):
        place.project.write(f"hangs/{file.name}", file.read_text())
    job = {"script": "hangs/train.py", "args": name, "nodes": 2, "procsPerNode": 2, "resources": {"gpu": 0}}
    place.project.set_jobs({name: {**job, "stopGrace": 1, **place.job_settings, **settings}})
    place.project.set(overrides={name: {"env": {"TOKEN": place.project.secret(SECRET)}}})
    return place.project.attempt("pulumi", "up", "--yes", "--skip-preview").stdout


def told(hook, count):
    until(lambda: len(hook.notices) >= count, what=f"{count} notices")
    return [each["state"] for each in hook.notices]


@pytest.mark.parametrize("kind", HANGS)
def test_a_hang_is_traced_to_its_rank_and_line(place, hook, kind):
    project, expected = place.project, f"ranks 0, 1, 3 wait {OTHERS}; {HANGS[kind]}"
    start(place, kind, stallAfter=8)
    try:
        # On a busy machine, importing torch may count as a stall too.
        status = until(lambda: ((found := project.status(kind))["stacks"] or {}).get("summary") == expected and found)
    except AssertionError:
        print(project.trainup("logs", kind))
        raise
    flagged = datetime.fromisoformat(status["stalledSince"]).timestamp() + 8
    seconds = datetime.fromisoformat(status["stacks"]["at"]).timestamp() - flagged
    print(f"{place.kind}: the hang '{kind}' was traced {seconds:.1f} s after the stall was flagged")

    said = project.trainup("inspect", kind)

    assert seconds < 15
    assert said.startswith(f"{expected}\nThe odd one out: rank 2, on node 1 (")
    assert "Ranks 0, 1, 3 (most recent call last):" in said
    assert expected in " ".join(project.trainup("status", kind).split())
    assert expected in project.trainup("logs", kind)
    assert project.trainup("shell", kind, "-c", f"cat '{status['stacks']['file']}'").startswith(expected)
    until(lambda: hook.notices and hook.notices[-1]["cause"] == expected)
    assert {each["state"] for each in hook.notices} == {"stalled"}
    assert [each["cause"] for each in hook.notices].count(expected) == 1
    project.trainup("stop", kind)
    assert "is not running" in project.trainup("inspect", kind, code=2)


def test_a_timeout_is_looked_into_before_the_restart(place, hook):
    start(place, "timeout", restarts=1, wait="finished")

    assert told(hook, 2) == ["restarted", "succeeded"]
    # Rank 2 may be leaving the barrier by then, since its peers have gone.
    cause = hook.notices[0]["cause"].replace("waits in a collective", "waits in barrier")
    assert cause.startswith(f"A collective timed out: ranks 0, 1, 3 timed out {OTHERS}; {SKIPPED}.")
    assert [each["attempt"] for each in hook.notices] == [1, 2]


def test_a_job_that_stalls_restarts_and_fails_posts_each_notice_once(place, hook):
    """With no torch, whose import could count as a stall."""
    line = """
    [ "$PET_NODE_RANK" = 1 ] && exec sleep 600
    [ -e has-hung ] && echo "giving up on $TOKEN" && exit 1
    echo '{"loss": 0.5}' >"$TRAINUP_OUTPUT/metrics.json"; echo once >has-hung
    exec python -c 'import time; time.sleep(600)'
    """
    settings = {"script": None, "args": None, "procsPerNode": 1, "stallAfter": 3, "onStall": "restart", "restarts": 1}

    start(place, "stalls", command=["sh", "-c", line], wait="finished", **settings)

    assert told(hook, 3) == ["stalled", "restarted", "failed"]
    time.sleep(2)
    stalled, restarted, failed = hook.notices
    assert (stalled["job"], stalled["metrics"]) == ("stalls", {"loss": 0.5})
    assert "The run stalled" in restarted["cause"] and "giving up on [secret]" in failed["cause"]


def test_an_import_error_uses_no_restart(place, hook):
    start(place, "broken", script=None, args=None, command="python -c 'import absent'", restarts=5, wait="finished")

    assert told(hook, 1) == ["failed"]
    assert (place.project.status("broken")["state"], place.project.status("broken")["attempt"]) == ("failed", 1)
