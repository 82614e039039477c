"""How an execution of a job stands."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..node.launch.recording.results import numbers
from ..node.protocol import ENDED, GIVES_WAY, Event, Json, Notes, Origin, Provenance, State
from ..node.usage import Usage

MAX_METRICS_DEPTH = 16
PATIENCE_SECONDS = 120
"""How long a wait outlasts a target that does not answer."""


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
    stacks: Event | None = None
    """Where its ranks stood when it last hung."""
    has_stragglers: bool = False
    """It has ended, but one of its nodes does not know yet. A stop tells it."""
    has_lost_a_host: bool = False
    """It has failed, and one of its hosts is abandoned."""
    provenance: Provenance | None = None
    origin: Origin | None = None
    facts: Json = field(default_factory=dict)
    """Its `hosts`, the number of `gpus` of each name, and the versions of `python` and `torch`."""
    counted: Json | None = None
    """The progress that it has printed: how much is `done` of the `total`, and when it probably `endsAt`."""
    gpus: Sequence[Json] = ()
    """While it runs, the latest sample of each."""
    stale: str = ""
    """Why its result is out of date."""
    is_held_back: bool = False
    """Whether the last `up` left an edit of the job waiting."""
    is_best: bool = False
    """Of its sweep's trials that have succeeded so far."""
    is_damaged: bool = False
    """Its record is there, and cannot be read."""
    notes: Notes = field(default_factory=Notes)
    events: Sequence[Event] = field(default=(), compare=False, repr=False)
    native: Any = field(default=None, compare=False, repr=False)
    """Whatever else its back end needs to find it again."""

    @property
    def name(self) -> str:
        return f"{self.job}:{self.execution}"

    @property
    def ended(self) -> bool:
        return self.state in ENDED

    @property
    def is_waiting(self) -> bool:
        """It has done no work yet, and so loses nothing if it is stopped."""
        return self.state == "queued" and not self.started_at

    @property
    def has_given_way(self) -> bool:
        """An `up` has stopped it in the queue, and has not come to start its successor."""
        return self.open and self.state == "stopped" and self.cause == GIVES_WAY

    @property
    def sweep(self) -> str:
        return self.provenance.sweep if self.provenance else ""

    @property
    def usage(self) -> Usage:
        return Usage.unpacked({each.value["packed"] for each in self.events if each.kind == "used"})

    @property
    def knows_all_use(self) -> bool:
        """Whether each node has said at its end which files it had used."""
        return bool(sum(each.value["nodes"] for each in self.events if each.kind == "used") >= self.nodes)

    def is_foreign(self, owner: str, is_new: bool) -> bool:
        """Whether a stack of the same name and with another state has started it. One that `is_new` has no runs."""
        theirs = self.provenance.owner if self.provenance else owner
        return (is_new and self.open and self.execution > 0) or owner not in ("", theirs)

    def out_of_sight(self, cause: str) -> "RunStatus":
        return self if self.ended else replace(self, state="unknown", cause=cause)

    @property
    def concerns(self) -> list[str]:
        """What to tell a user who looks at it now."""
        losses = ((name, value) for name, value in numbers(self.metrics) if "loss" in name.lower())
        broken = [
            f"its {name} has become {value}. Lower the learning rate, clip the gradients, or use bf16 for fp16."
            for name, value in losses
            if isinstance(value, float) and not math.isfinite(value)
        ][:1]
        if self.state in ("succeeded", "stopped"):
            return [*(each.text for each in self.events if each.kind == "log-gap"), *broken]
        concerns, stacks = [*self.warnings, *broken], self.stacks
        if self.stalled_since:
            concerns.append(
                "it has stalled: no node has printed anything for longer than its stallAfter. "
                "If it is only quiet, raise stallAfter for later runs."
            )
        if stacks and (stacks.value["endsAttempt"] or (stacks.at or 0) >= (self.stalled_since or math.inf)):
            concerns.append(f"in attempt {stacks.attempt}, {stacks.text}. The stacks are in {stacks.value['file']}.")
        return concerns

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
