"""How a job's latest execution stands, according to its record on the target."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ..node.launch.output.logs import LOG_GAP

State = Literal["queued", "running", "succeeded", "failed", "stopped", "unknown"]
MAX_METRICS_DEPTH = 16
PATIENCE_SECONDS = 120
"""How long a wait outlasts a target that does not answer."""
_STALL_REMEDY = "`py-spy dump` shows where a rank waits. If it is only quiet, raise stallAfter for later runs."
_NODES_NAMED = 4


@dataclass(frozen=True)
class Provenance:
    """Who started a run, and what it was made from besides its own code and settings."""

    owner: str = ""
    """Tells its stack from one of the same name in another copy of the project."""
    after: Mapping[str, int] = field(default_factory=dict)
    """The execution of each job that it came after."""
    files: Mapping[str, str] = field(default_factory=dict)
    """For each volume that it names, the version of the files that `up` had put there."""

    @classmethod
    def read(cls, stored: Mapping[str, Any] | None) -> "Provenance | None":
        return cls(stored["owner"], stored["after"], stored["files"]) if stored else None


@dataclass(frozen=True)
class RunStatus:
    job: str
    run_id: str
    execution: int
    state: State
    """`running` means that every node has started."""
    open: bool = True
    """False once its resource has been deleted: the next `up` then starts a new execution."""
    release: str | None = None
    image_digest: str | None = None
    """Of the image that it runs in, as `sha256:...`."""
    world_size: int | None = None
    nodes: int = 1
    output: str | None = None
    cwd: str | None = None
    logs: str | None = None
    metrics: Mapping[str, Any] = field(default_factory=dict)
    attempt: int = 1
    started_at: float | None = None
    ended_at: float | None = None
    cause: str = ""
    """Why it failed, or why its state is unknown."""
    progress: str = ""
    """Its last line of output, or what it is waiting for."""
    stuck: str = ""
    """Why a queued run will not start without help. This ends a wait as a failure does."""
    warnings: tuple[str, ...] = ()
    """What may harm it, each with its remedy: doubts of the checks before the run, or a node that has gone silent."""
    stalled_since: float | None = None
    """When it last printed anything, if that is longer ago than its stallAfter."""
    provenance: Provenance | None = None
    stale: str = ""
    """Why its result is out of date."""
    is_held_back: bool = False
    """Whether the last `up` left an edit of the job waiting."""
    native: Any = field(default=None, compare=False, repr=False)
    """The target's own record."""

    @property
    def ended(self) -> bool:
        return self.state in ("succeeded", "failed", "stopped")

    @property
    def is_damaged(self) -> bool:
        """Its record is there, and cannot be read."""
        return self.native is not None and not self.run_id

    def is_foreign(self, owner: str, is_new: bool) -> bool:
        """Whether a stack of the same name and with another state has started it. One that `is_new` has no runs."""
        theirs = self.provenance.owner if self.provenance else owner
        return (is_new and self.open and self.execution > 0) or owner not in ("", theirs)

    def out_of_sight(self, cause: str) -> "RunStatus":
        return self if self.ended else replace(self, state="unknown", cause=cause)

    @classmethod
    def from_report(cls, report: Mapping[str, Any]) -> "RunStatus":
        """From the launcher's report."""
        cut_off, is_queued = _cut_off(report["cutOff"]), report["state"] == "queued"
        warnings = [*report["warnings"], report["silence"], "" if is_queued else " ".join(cut_off.split())]
        return cls(
            job=report["job"],
            run_id=report["runId"],
            execution=report["execution"],
            state=report["state"],
            open=report["open"],
            release=report["release"],
            world_size=report["worldSize"],
            nodes=report["nodes"],
            output=report["output"],
            cwd=report["cwd"],
            provenance=Provenance.read(report["provenance"]),
            logs=report["logs"],
            metrics=report["metrics"] or {},
            attempt=report["attempt"],
            started_at=report["startedAt"],
            ended_at=report["endedAt"],
            cause=report["cause"] or "",
            progress=report["lastLine"] or "",
            stuck=cut_off if is_queued else "",
            warnings=tuple(filter(None, warnings)),
            stalled_since=report["stalledSince"],
            native=report,
        )

    @property
    def concerns(self) -> list[str]:
        """What to tell a user who looks at it now."""
        stall = f"it has stalled: no node has printed anything for longer than its stallAfter. {_STALL_REMEDY}"
        if self.state in ("succeeded", "stopped"):
            return [each for each in self.warnings if LOG_GAP in each]
        return [*self.warnings, *[stall] * bool(self.stalled_since)]

    def summary(self) -> dict[str, Any]:
        """The job's entry in the stack output `runs`."""
        return {
            "id": self.run_id,
            "state": self.state,
            "release": self.release,
            "worldSize": self.world_size,
            "output": self.output,
            "cwd": self.cwd,
            "logs": self.logs,
            "stale": self.stale or None,
            "metrics": _storable(self.metrics),
        }


def numbers(metrics: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """By dotted name. Those that JSON cannot hold have come as text."""
    for name, value in metrics.items():
        if isinstance(value, Mapping):
            yield from numbers(value, f"{prefix}{name}.")
        elif isinstance(value, int | float) and not isinstance(value, bool):
            yield prefix + name, value
        elif value in ("nan", "inf", "-inf"):
            yield prefix + name, float(value)


def _cut_off(complaints: list[str]) -> str:
    if not complaints:
        return ""
    more = [f"Nor can {len(complaints) - _NODES_NAMED} more nodes."] * (len(complaints) > _NODES_NAMED)
    if any("answers there" in each for each in complaints):
        remedy = "Node 0 is up, but its port leads to another program. Remove the rule or proxy that forwards it."
    else:
        remedy = "Node 0 is up and listens, so a firewall or a route is in the way. Allow all TCP between the nodes."
    return "\n".join(
        [*complaints[:_NODES_NAMED], *more, f"  {remedy} They try for some minutes, or until `trainup stop`."]
    )


def _storable(value: Any, depth: int = 0) -> Any:
    """Pulumi's state is strict JSON in UTF-8, and a loss that has become NaN must not break it."""
    if isinstance(value, Mapping | list) and depth > MAX_METRICS_DEPTH:
        return "..."
    if isinstance(value, Mapping):
        return {_storable(key): _storable(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_storable(item, depth + 1) for item in value]
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if (isinstance(value, float) and not math.isfinite(value)) or (isinstance(value, int) and abs(value) > 2**53):
        return str(value)
    return value
