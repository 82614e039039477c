import pytest

from trainup.runs.lifecycle import Action, decide, plan
from trainup.runs.run import Run
from trainup.runs.status import RunStatus
from trainup.spec.job import Job
from trainup.spec.settings import Settings


def run_of(**settings):
    return Run("j", Job(command="true", **settings), None, None, ("true",), (), {}, {}, None)


@pytest.mark.parametrize(
    ("same", "state", "is_open", "interrupt", "action"),
    [
        (True, "running", True, True, Action.KEEP),
        (True, "failed", True, False, Action.KEEP),
        (True, "unknown", True, False, Action.KEEP),
        (True, "succeeded", False, False, Action.START),
        (False, "succeeded", True, False, Action.START),
        (False, "stopped", True, True, Action.START),
        (False, "queued", True, False, Action.INTERRUPT),
        (False, "running", True, False, Action.HOLD_BACK),
        (False, "running", True, True, Action.INTERRUPT),
        (False, "unknown", True, True, Action.HOLD_BACK),
    ],
)
def test_decisions(same, state, is_open, interrupt, action):
    run = run_of(interrupt=interrupt)
    step = decide(run, RunStatus("j", run.id if same else "other", 4, state, open=is_open))
    assert step.action is action
    assert step.execution == (5 if action in (Action.START, Action.INTERRUPT) else 4)


@pytest.mark.parametrize(
    ("settings", "state", "refused", "stopped"),
    [
        (None, "succeeded", False, False),
        (None, "running", True, False),
        ({"enabled": False}, "running", True, False),
        (None, "queued", False, True),
        ({"enabled": False, "interrupt": True}, "running", False, True),
        ({"enabled": False, "interrupt": True}, "unknown", True, False),
    ],
)
def test_removals(settings, state, refused, stopped):
    jobs = {"j": run_of(**settings).job} if settings else {}
    planned = plan(Settings(None, jobs), {}, {"j": RunStatus("j", "id", 1, state)})
    assert (bool(planned.problems), bool(planned.stopping)) == (refused, stopped)


@pytest.mark.parametrize(("earlier", "stopped_first"), [("succeeded", True), ("running", False)])
def test_an_interrupted_run_is_protected_while_its_successor_has_to_wait(earlier, stopped_first):
    runs = {"first": run_of(), "j": run_of(interrupt=True, after="first")}
    statuses = {"first": RunStatus("first", runs["first"].id, 1, earlier), "j": RunStatus("j", "old", 1, "running")}
    planned = plan(Settings(None, {name: run.job for name, run in runs.items()}), runs, statuses)
    assert (statuses["j"] in planned.stopping, "j" in planned.undisturbed) == (stopped_first, not stopped_first)
