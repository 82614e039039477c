"""How an execution stands, from its files."""

from __future__ import annotations

import time
from pathlib import Path

from .. import store
from ..errors import DamagedError
from ..store import ENDED, Execution, Json
from .output import logs
from .workers import processes

# A node that has stood still since its last call may have made that before node 0 was up.
_COMPLAINT_HOLDS_FOR = 4
_AS_RECORDED = (
    *("job", "execution", "runId", "release", "provenance", "notes"),
    *("nodes", "ranks", "port", "door", "output", "cwd", "carried"),
)


def of_folder(folder: str | Path) -> Json:
    return of(Execution(Path(folder).absolute()))


def of(execution: Execution) -> Json:
    # In this order: what a launcher writes before it ends must not be missed.
    is_alive = execution.is_alive()
    try:
        record = execution.read()
    except DamagedError as error:
        return _of_damaged(execution, is_alive, error)
    nodes = [_node(execution, record, rank, is_alive) for rank in record["ranks"]]
    merged = _merge(nodes)
    if record["refusal"]:
        merged.update(state="failed", cause=record["refusal"], endedAt=record["createdAt"], isAgreed=True)
    elif is_alive and (merged["state"] in ENDED):
        # A run has ended only once its processes have gone and its GPUs are free.
        merged.update(state="running" if merged["startedAt"] else "queued", cause=None, endedAt=None, isAgreed=False)
    return {
        **{key: record.get(key) for key in _AS_RECORDED},
        **merged,
        "open": not execution.closed.exists(),
        "isAlive": is_alive,
        "worldSize": nodes[0].get("worldSize") or record["worldSize"],
        "logs": str(execution.logs),
        "lastLine": logs.last_line(execution.log(record["ranks"][0])),
    }


def _of_damaged(execution: Execution, is_alive: bool, error: DamagedError) -> Json:
    """It counts as going on until it is stopped, so that no second run starts beside it."""
    job, number, is_open = execution.folder.parent.name, execution.folder.name, not execution.closed.exists()
    ranks = sorted(int(log.stem.partition("-")[2]) for log in execution.logs.glob("node-*.log")) or [0]
    cause = f"{error.message} The run {'goes on' if is_alive else 'is over'}, but nothing more is known of it."
    state = damaged(job, cause) if is_open else {"state": "stopped", "endedAt": execution.closed.stat().st_mtime}
    return {
        **dict.fromkeys(_AS_RECORDED),
        **_merge([state]),
        "job": job,
        "execution": int(number),
        "runId": "",
        "nodes": len(ranks),
        "ranks": ranks,
        "notes": {},
        "open": is_open,
        "isAlive": is_alive,
        "worldSize": None,
        "logs": str(execution.logs),
        "lastLine": "",
    }


def damaged(job: str, cause: str) -> Json:
    return {"state": "unknown", "cause": f"{cause}\n  After `trainup stop {job}` it can run again. Its files all stay."}


def _node(execution: Execution, record: Json, rank: int, is_alive: bool) -> Json:
    try:
        node = {"state": "queued", **store.read(execution.node(rank), "state")}
    except DamagedError as error:
        return {"state": "running"} if is_alive else damaged(record["job"], error.message)
    is_fresh = node.get("unreached") and time.time() - node["triedAt"] < _COMPLAINT_HOLDS_FOR
    node["unreached"] = {str(rank): node["unreached"]} if is_fresh else {}
    if is_alive or node["state"] in ENDED:
        return node
    signs_of_life = [path.stat().st_mtime for path in (execution.record, execution.log(rank)) if path.exists()]
    ended = {**node, "endedAt": max(signs_of_life, default=0)}
    if record["copiedFrom"]:
        return {**ended, "state": "stopped", "cause": f"It is a copy of the run in {record['copiedFrom']}."}
    if processes.find(f"{record['tag']}/{rank}/"):
        warning = (
            f"The launcher on {record['host']} was killed, and the job's processes go on without it: their output "
            f"and their end are not recorded. `trainup stop {record['job']}` ends them."
        )
        return {**node, "state": "running", "hasStrays": True, "warnings": [warning]}
    cause = f"The launcher on {record['host']} has vanished: it was killed, or the machine restarted."
    return {**ended, "state": "failed", "cause": cause}


def _merge(parts: list[Json]) -> Json:
    """What the whole group agreed on counts for more than what a node concluded alone."""
    agreed = [part for part in parts if part.get("isAgreed")]
    parts = [part for part in parts if not agreed or part["state"] != "unknown"]
    states, has_strays = {part["state"] for part in parts}, any(part.get("hasStrays") for part in parts)
    deciding = agreed or [part for state in ("failed", "unknown") for part in parts if part["state"] == state]
    if has_strays:
        state = "running"
    elif deciding and deciding[0]["state"] in ("failed", "unknown"):
        state = deciding[0]["state"]
    elif states - set(ENDED):
        state = "queued" if "queued" in states else "running"
    else:
        state = deciding[0]["state"] if deciding else "stopped" if "stopped" in states else "succeeded"
    causes = (part.get("cause") for part in deciding or parts if part["state"] == state)
    return {
        "state": state,
        "isAgreed": state in ENDED and bool(agreed),
        "hasStrays": has_strays,
        "cause": None if state in ("queued", "running") else next(filter(None, causes), None),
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
    warnings = (each for part in parts for each in [*part.get("warnings", []), part.get("logGap")] if each)
    return {
        "warnings": list(dict.fromkeys(warnings)),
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
