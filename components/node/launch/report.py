"""How an execution stands, from its files."""

from __future__ import annotations

import time
from pathlib import Path

from . import logs, records
from .records import ENDED, Execution, Json

# A node that has stood still since its last call may have made that before node 0 was up.
_COMPLAINT_HOLDS_FOR = 4


def of_folder(folder: str | Path) -> Json:
    return of(Execution(Path(folder).absolute()))


def of(execution: Execution) -> Json:
    # In this order: what a launcher writes before it ends must not be missed.
    is_alive = execution.is_alive()
    record = records.read(execution.record)
    nodes = [_node(execution, record, rank, is_alive) for rank in record["ranks"]]
    merged = _merge(nodes)
    if record["refusal"]:
        merged.update(state="failed", cause=record["refusal"], endedAt=record["createdAt"], isAgreed=True)
    elif is_alive and (merged["state"] in ENDED):
        # A run has ended only once its processes have gone and its GPUs are free.
        merged.update(state="running" if merged["startedAt"] else "queued", cause=None, endedAt=None, isAgreed=False)
    return {
        **{key: record[key] for key in ("job", "execution", "runId", "release", "nodes", "port", "notes", "output")},
        **merged,
        "open": not execution.closed.exists(),
        "worldSize": nodes[0].get("worldSize") or record["worldSize"],
        "logs": str(execution.logs),
        "ranks": record["ranks"],
        "door": record.get("door"),
        "lastLine": logs.last_line(execution.log(record["ranks"][0])),
    }


def _node(execution: Execution, record: Json, rank: int, is_alive: bool) -> Json:
    node = {"state": "queued", **records.read(execution.node(rank))}
    is_fresh = node.get("unreached") and time.time() - node["triedAt"] < _COMPLAINT_HOLDS_FOR
    node["unreached"] = {str(rank): node["unreached"]} if is_fresh else {}
    if is_alive or node["state"] in ENDED:
        return node
    signs_of_life = [path.stat().st_mtime for path in (execution.record, execution.log(rank)) if path.exists()]
    cause = f"The launcher on {record['host']} has vanished: it was killed, the machine restarted, or its disk is full."
    return {**node, "state": "failed", "cause": cause, "endedAt": max(signs_of_life)}


def _merge(parts: list[Json]) -> Json:
    """What the whole group agreed on counts for more than what a node concluded alone."""
    states = {part["state"] for part in parts}
    deciding = [part for part in parts if part.get("isAgreed")] or [part for part in parts if part["state"] == "failed"]
    if deciding and deciding[0]["state"] == "failed":
        state = "failed"
    elif states - set(ENDED):
        state = "queued" if "queued" in states else "running"
    else:
        state = deciding[0]["state"] if deciding else "stopped" if "stopped" in states else "succeeded"
    return {
        "state": state,
        "isAgreed": state in ENDED and any(part.get("isAgreed") for part in parts),
        "cause": deciding[0]["cause"] if state == "failed" else None,
        "attempt": max(part.get("attempt", 0) for part in parts),
        "startedAt": min((part["startedAt"] for part in parts if part.get("startedAt")), default=None),
        "endedAt": max(part.get("endedAt") or 0 for part in parts) if state in ENDED else None,
        "metrics": next((part["metrics"] for part in parts if part.get("metrics") is not None), None),
        **_notices(parts, state),
    }


def _notices(parts: list[Json], state: str) -> Json:
    """A node that waits for node 0 is in trouble only if node 0 is up, and has been waiting for that node too."""
    going = [] if state in ENDED else [part for part in parts if part["state"] not in ENDED]
    awaited = [rank for part in going for rank in part.get("awaited", [])]
    unreached = {rank: text for part in going for rank, text in part.get("unreached", {}).items()}
    return {
        "warnings": list(dict.fromkeys(each for part in parts for each in part.get("warnings", []))),
        "silence": next((part["silence"] for part in going if part.get("silence")), ""),
        "stalledSince": next((part["stalledSince"] for part in going if part.get("stalledSince")), None),
        "awaited": awaited,
        "unreached": unreached,
        "cutOff": [unreached[str(rank)] for rank in awaited if str(rank) in unreached],
    }


def combine(reports: list[Json]) -> Json:
    """One report from those of an execution's machines. Paths are those of the lowest node."""
    ordered = sorted(reports, key=lambda report: report["ranks"])
    return {
        **ordered[0],
        **_merge(ordered),
        "open": any(report["open"] for report in ordered),
        "ranks": sorted(rank for report in ordered for rank in report["ranks"]),
    }
