"""Folds the events of an execution into its status, in the same way for every target."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast, get_args

from ..node.launch.recording.results import combined
from ..node.protocol import ENDED, Event, EventKind, Json, Report, State
from ..node.usage import Usage
from .status import RunStatus

_NODES_NAMED = 4
_RESTARTS_KEPT = 20


def fold(report: Report, native: Any = None) -> RunStatus:
    record, events = report.record, report.events
    nodes = {each.rank: each for each in events if each.kind in get_args(State)}
    latest = {(each.kind, each.rank): each for each in events}

    def of_kind(*kinds: EventKind) -> list[Event]:
        return [each for each in latest.values() if each.kind in kinds and (each.text or each.value is not None)]

    # A node that was away when the others ended the run waits for them in vain.
    away = {each.rank for each in of_kind("waiting") if any(node.agreed for node in nodes.values())}
    present = [each for each in nodes.values() if each.rank not in away or each.kind in ENDED]
    state, cause = _group_state([Event("running")] if of_kind("orphaned") else present)
    if (silent := of_kind("unreachable")) and report.open and state != "succeeded":
        others = f"The other nodes say: {state}. {cause}".rstrip() if nodes else ""
        state, cause = "unknown", f"{' '.join(each.text for each in silent)}\n{others}".rstrip()

    def standing(kind: EventKind) -> list[Event]:
        """What a node has said of the present counts only while it goes on."""
        gone = [rank for rank, each in nodes.items() if each.kind in ENDED]
        return [] if state in ENDED else [each for each in of_kind(kind) if each.rank not in gone]

    # A node that waits for node 0 is in trouble only if node 0 is up, and has been waiting for that node too.
    awaited = [rank for each in standing("awaiting") for rank in each.value]
    cut_off = _cut_off([each.text for each in standing("cut-off") if each.rank in awaited])
    warnings = [
        *(text for each in of_kind("checked") for text in each.value),
        *(each.text for each in (*of_kind("log-gap", "orphaned", "warning"), *standing("silence")[:1])),
        *(each.text for each in standing("waiting")[:_NODES_NAMED]),
        *[each.text for each in standing("gpus") if each.text][:_NODES_NAMED],
        "" if state == "queued" else " ".join(cut_off.split()),
    ]
    readings = _readings(events)
    starts = [each for each in events if each.kind == "started"]
    return RunStatus(
        job=record.job,
        run_id=record.run_id,
        execution=record.execution,
        state=state,
        open=report.open,
        release=record.release,
        image_digest=record.notes.image_digest,
        world_size=next((each.value for each in reversed(starts) if each.value), record.world_size),
        nodes=record.nodes,
        output=record.output,
        cwd=record.cwd,
        logs=record.logs,
        metrics=combined(next((each.value for each in of_kind("metrics")), {}), readings["metrics"]),
        attempt=max((each.attempt for each in events), default=0),
        started_at=min((each.at for each in starts if each.at), default=None),
        ended_at=max(each.at or 0 for each in nodes.values()) or None if state in ENDED else None,
        cause=cause,
        progress=next((each.text for each in of_kind("progress")), ""),
        stuck=next((each.text for each in of_kind("blocked")), cut_off) if state == "queued" else "",
        warnings=tuple(dict.fromkeys(filter(None, warnings))),
        stalled_since=next((each.value for each in standing("stall")), None),
        stacks=next(iter(of_kind("stacks")), None),
        has_stragglers=state in ENDED and any(each.kind not in ENDED for each in nodes.values()),
        provenance=record.provenance,
        origin=record.origin,
        facts=_facts(events),
        counted=readings["progress"],
        gpus=[gpu for each in standing("gpus") for gpu in each.value or ()],
        is_damaged=not record.run_id,
        notes=record.notes,
        events=events,
        native=native,
    )


def lasting(events: Sequence[Event]) -> list[Event]:
    """What an execution's history keeps of its nodes' events, in a size that does not grow with their number."""
    kept = [each for each in events if each.kind == "restarted" and each.rank == 0][-_RESTARTS_KEPT:]
    kept += [Event("readings", value=_readings(events)), Event("facts", value=_facts(events))]
    if used := [each for each in events if each.kind == "used"]:
        packed = Usage.unpacked({each.value["packed"] for each in used}).packed()
        value = {"packed": packed, "nodes": sum(each.value["nodes"] for each in used)}
        kept.append(replace(max(used, key=lambda each: each.text), rank=0, value=value))
    return kept


def _values(events: Sequence[Event], kind: EventKind) -> list[Json]:
    """In the order of the nodes."""
    by_rank = {each.rank: each.value for each in events if each.kind == kind}
    return [by_rank[rank] for rank in sorted(by_rank) if by_rank[rank]]


def _readings(events: Sequence[Event]) -> Json:
    """The lowest node that has a metric speaks for all."""
    found, metrics = _values(events, "readings"), dict[str, Any]()
    for each in found:
        metrics |= {name: value for name, value in each["metrics"].items() if name not in metrics}
    return {"metrics": metrics, "progress": next((each["progress"] for each in found if each["progress"]), None)}


def _facts(events: Sequence[Event]) -> Json:
    found = _values(events, "facts")
    versions = {key: next((each[key] for each in found if each.get(key)), None) for key in ("python", "torch")}
    hosts = list(dict.fromkeys(host for each in found for host in each["hosts"]))
    return {**versions, "hosts": hosts, "gpus": dict(sum((Counter(each["gpus"]) for each in found), Counter()))}


def _group_state(nodes: Sequence[Event]) -> tuple[State, str]:
    """From each node's latest state. What the group agreed on counts for more than what a node concluded alone."""
    agreed = [each for each in nodes if each.agreed]
    nodes = [each for each in nodes if not agreed or each.kind != "unknown"]
    states = {each.kind for each in nodes}
    deciding = agreed or [each for state in ("failed", "unknown") for each in nodes if each.kind == state]
    state: EventKind
    if deciding and deciding[0].kind in ("failed", "unknown"):
        state = deciding[0].kind
    elif not nodes or states - set(ENDED):
        return "running" if nodes and "queued" not in states else "queued", ""
    else:
        state = deciding[0].kind if deciding else "stopped" if "stopped" in states else "succeeded"
    return cast(State, state), next((each.text for each in deciding or nodes if each.kind == state and each.text), "")


def _cut_off(complaints: list[str]) -> str:
    if not complaints:
        return ""
    more = [f"Nor can {len(complaints) - _NODES_NAMED} more nodes."] * (len(complaints) > _NODES_NAMED)
    if any("answers there" in each for each in complaints):
        remedy = "Node 0 is up, but its port leads to another program. Remove the rule or proxy that forwards it."
    else:
        remedy = "Node 0 is up and listens, so a firewall or a route is in the way. Allow all TCP between the nodes."
    remedy += " They try for some minutes, or until `trainup stop`."
    return "\n".join([*complaints[:_NODES_NAMED], *more, f"  {remedy}"])
