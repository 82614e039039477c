"""From the events of an execution to its status."""

import pytest

from trainup.node import store
from trainup.node.protocol import Event, LaunchRequest, Notes, Provenance, Report, RunRecord, from_json, to_json
from trainup.runs.events import fold

RECORD = RunRecord("train", "id", 1, nodes=2, world_size=2)


def folded(*events, is_open=True):
    return fold(Report(RECORD, events, is_open))


@pytest.mark.parametrize(
    ("nodes", "state", "cause"),
    [
        ([("running", False), ("queued", False)], "queued", ""),
        ([("succeeded", True), ("running", False)], "running", ""),
        ([("running", False), ("failed", False)], "failed", "1"),
        ([("failed", False), ("failed", True)], "failed", "1"),
        ([("stopped", True), ("failed", False)], "stopped", "0"),
        ([("unknown", False), ("succeeded", True)], "succeeded", "1"),
        ([("unknown", False), ("running", False)], "unknown", "0"),
    ],
)
def test_the_nodes_states_make_the_groups(nodes, state, cause):
    status = folded(*(Event(kind, rank, text=str(rank), agreed=agreed) for rank, (kind, agreed) in enumerate(nodes)))

    assert (status.state, status.cause) == (state, cause)


def test_times_attempts_and_metrics():
    first, second = Event("started", at=10, attempt=1, value=4), Event("started", at=20, attempt=2, value=8)
    ends = [Event("succeeded", rank, 30 + rank, 2, agreed=True) for rank in (0, 1)]

    status = folded(first, second, Event("metrics", value={"loss": 1}), *ends)

    assert (status.started_at, status.ended_at, status.attempt) == (10, 31, 2)
    assert (status.world_size, status.metrics) == (8, {"loss": 1})


def test_a_condition_lasts_until_it_is_over_or_the_run_is():
    going = [
        Event("running"),
        Event("checked", value=["Little room."]),
        Event("silence", text="Mute."),
        Event("stall", value=60),
    ]

    assert (folded(*going).warnings, folded(*going).stalled_since) == (("Little room.", "Mute."), 60)
    for later in ([Event("silence"), Event("stall")], [Event("failed")]):
        assert (folded(*going, *later).warnings, folded(*going, *later).stalled_since) == (("Little room.",), None)


@pytest.mark.parametrize("awaited", [None, [1]])
def test_a_node_that_cannot_reach_node_0_is_stuck_only_if_node_0_is_up(awaited):
    waiting = [Event("queued", 0), Event("queued", 1), Event("awaiting", value=awaited)]

    status = folded(*waiting, Event("cut-off", 1, text="node 1 cannot reach node 0."))

    assert status.stuck.startswith("node 1 cannot reach") == bool(awaited)


@pytest.mark.parametrize(
    ("said", "is_open", "state"),
    [("failed", True, "unknown"), ("succeeded", True, "succeeded"), ("failed", False, "failed")],
)
def test_a_silent_machine_leaves_the_state_open_unless_the_run_is_known_to_be_over(said, is_open, state):
    assert folded(Event(said), Event("unreachable", 1, text="b is off."), is_open=is_open).state == state


def test_a_state_file_from_before_events_says_the_same():
    stored = {"state": "failed", "attempt": 2, "startedAt": 5, "endedAt": 9, "cause": "Boom.", "isAgreed": True}
    stored |= {"worldSize": 4, "metrics": {"loss": 1}, "warnings": ["Little room."], "logGap": "A gap.", "silence": ""}

    status = folded(*store.events_in(stored, 0), Event("stopped", 1))

    assert (status.state, status.cause, status.attempt, status.started_at, status.ended_at) == (
        "failed",
        "Boom.",
        2,
        5,
        9,
    )
    assert (status.world_size, status.metrics, status.warnings) == (4, {"loss": 1}, ("Little room.", "A gap."))


def test_a_request_and_a_record_are_stored_under_their_released_keys():
    request = LaunchRequest("train", stop_grace=5, provenance=Provenance("me"), notes=Notes("a1", ["h1"]), args=["-x"])
    record = to_json(RunRecord("train", "id", 1, notes=request.notes, exec_folder="/tmp/x"))

    assert to_json(from_json(LaunchRequest, to_json(request))) == to_json(request)
    assert (record["runId"], record["notes"]["ticket"], record["door"]) == ("id", "a1", "/tmp/x")
