"""The only shapes that cross between trainup and a node.

A `LaunchRequest` goes to the node. A `Report` comes back: the `RunRecord` of what was started, and the `Event`s since.
They travel and are stored as JSON, with their fields' names in camel case.
"""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Dict, Literal, Mapping, Sequence, TypeVar

Json = Dict[str, Any]
T = TypeVar("T")

TORCH_LAUNCHERS = ("torchrun", "torch-launch")
GIVES_WAY = "An update has taken it out of the queue."
"""The cause of a stop that is not the user's. The next `up` queues the job again. It is stored: never change it."""
OUTPUT = "${TRAINUP_OUTPUT}"
FOLDER_OF_A_JOB = r"\$\{jobs\.([^}]*)\.(output|cwd)\}"
ENDED = ("succeeded", "failed", "stopped")
WEBHOOK = "trainup.notify"
PIP = "trainup.pip"
"""The webhook's URL and pip's variables travel among the job's secrets, under names that no variable can have."""
# The `value` of an end that no restart would mend, that node 0 does not know about, or that came while it was away.
HOPELESS, WITHOUT_NODE_0, MISSED = "hopeless", "without-node-0", "missed"

State = Literal["queued", "running", "succeeded", "failed", "stopped", "unknown"]
EventKind = Literal[
    State,  # the node is in this state from now on; `text` is the cause
    "started",  # an attempt has begun; `value` is its world size
    "restarted",  # an attempt has failed, and another follows
    "checked",  # `value` lists the warnings of the checks before an attempt
    "metrics",  # `value` is the job's metrics.json
    "earlier-metrics",  # `value` identifies the metrics.json that a resumed folder had already
    "readings",  # `value` has the latest `metrics` from all other sources, and the `progress`
    "used",  # `value` has a `packed` Usage, and for how many `nodes` it is final; `text` says why it tells nothing
    "facts",  # `value` has the `hosts`, their `gpus`, and the versions of `python` and `torch`
    "gpus",  # `value` has the latest sample of each; `text` warns of idle ones
    "log-gap",  # some output could not be written
    "stacks",  # `text` says where the ranks of a hung run stood; `value` has its `file`, `why` and `endsAttempt`
    # Each of these five lasts until an empty one of its kind follows.
    "waiting",  # what this node waits for before it can go on
    "silence",  # another node does not answer
    "stall",  # `value` is when any node last printed
    "awaiting",  # `value` lists the ranks that have not reached node 0
    "cut-off",  # this node cannot reach node 0
    # A back end adds these, from what it sees of a launcher from outside.
    "progress",  # the last line of output, or what the run waits for
    "warning",
    "orphaned",  # the job's processes have outlived their launcher
    "blocked",  # the run will not start without help
    "unreachable",  # one of its machines does not answer
]


@dataclass(frozen=True)
class Provenance:
    """Who started a run, and what it was made from besides its own code and settings."""

    owner: str = ""  # tells its stack from one of the same name in another copy of the project
    after: Mapping[str, int] = field(default_factory=dict)  # the execution of each job that it came after
    files: Mapping[str, str] = field(default_factory=dict)  # by volume, the version of what `up` had put there
    inputs: str = ""  # a digest of the executions whose folders it names
    sweep: str = ""  # that it is a trial of
    submitted_at: float = 0  # its place in the queue, which an edit does not cost it
    resumes_once: bool = False  # by `trainup rerun --resume`, which an edit in the queue does not undo


@dataclass(frozen=True)
class Earlier:
    """An execution that a run comes after."""

    job: str
    execution: int
    launch_id: str = ""
    output: str = ""
    cwd: str = ""
    outcome: Json | None = None  # its `state` and `metrics`, if it had ended when the run was submitted


@dataclass(frozen=True)
class Need:
    """A job, or a sweep with its trials. All must succeed, unless a `metric` chooses the best."""

    name: str
    runs: Sequence[Earlier] = field(default=(), metadata={"shape": Earlier})
    metric: str = ""
    is_max: bool = False


@dataclass(frozen=True)
class Layer:
    """A virtualenv on top of a node's Python, or of the layer before."""

    requirements: str = ""
    metadata: Mapping[str, str] = field(default_factory=dict)  # files for site-packages, of what runs from the code
    code: str = ""  # a digest of the shipped files that pip reads


@dataclass(frozen=True)
class Origin:
    """A run's settings and code, for its history."""

    settings: Mapping[str, Any] = field(default_factory=dict)  # those not at their defaults, with no secret
    code: str | None = None  # the snapshot's digest
    commit: str | None = None
    is_dirty: bool = False


@dataclass(frozen=True)
class Notes:
    """What a back end wants to find in the record again. The launcher does not read it."""

    launch_id: str = field(default="", metadata={"key": "ticket"})  # tells this execution from all others
    hosts: Sequence[str] = ()  # in the order of node ranks
    manager: str | None = None  # of the swarm that has its services
    image_digest: str | None = None
    volumes: Sequence[str] = ()  # those that the job names


@dataclass(frozen=True)
class LaunchRequest:
    """What the launcher on one machine is to run."""

    # From the job's settings, and the same on every target.
    job: str
    run_id: str = ""
    script: str | None = None
    module: str | None = None
    command: Sequence[str] = ()
    args: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    links: Mapping[str, str] = field(default_factory=dict)
    left_out: Mapping[str, str] = field(default_factory=dict)  # patterns of files that were not shipped, and why
    import_paths: Sequence[str] = ()  # in the working folder
    layers: Sequence[Layer] = field(default=(), metadata={"shape": Layer})
    launcher: str = "torchrun"
    nodes: int = 1
    procs_per_node: int | Literal["auto"] = 1
    gpus: int | None = None
    restarts: int = 0
    rejoin_timeout: float = 1800
    timeout: float | None = None
    stop_grace: float = 30
    checks: Literal["refuse", "warn", "off"] = "refuse"
    stall_after: float | None = None
    on_stall: Literal["flag", "restart"] = "flag"
    resume: bool = False
    hold: bool = False
    provenance: Provenance | None = field(default=None, metadata={"shape": Provenance})
    origin: Origin | None = field(default=None, metadata={"shape": Origin})
    needs: Sequence[Need] = field(default=(), metadata={"shape": Need})

    # From the back end.
    slots: int | None = None  # how many trials of its sweep may run on this machine at once
    owner: str = ""
    execution: int | None = None  # by default the next
    release: str | None = None
    host: str = ""
    ranks: Sequence[int] = ()  # the nodes on this machine; by default all
    leader: str = "127.0.0.1"
    port: int = 0
    python: str = ""
    in_container: bool = False
    root: str = ""  # the folder of the stack's records on this machine
    output: str = ""
    cwd: str = ""
    source: str = ""  # the folder that was shipped, if it is on this machine: `pip install -e` leads there
    shelf: str = ""  # a folder that keeps the layers, where the node's own disk does not last
    shared_output: bool = False  # all nodes are meant to see the same output folder
    makes_links: bool = True  # else the volume's server has
    join_timeout: float = 600
    mounts: Sequence[str] = ()  # folders without which no restart begins
    silence: float = 30  # after which a node counts as lost
    advice: str = "See whether all nodes run, and whether a firewall is in the way."  # for when nodes do not meet
    notes: Notes = field(default_factory=Notes, metadata={"shape": Notes})

    # Added on the way, and never rendered.
    secret_env: Mapping[str, str] = field(default_factory=dict, repr=False)
    webhook: str = field(default="", repr=False)
    pip_env: Mapping[str, str] = field(default_factory=dict, repr=False)
    token: str = field(default="", repr=False)  # by which a run's nodes know each other
    spare_ports: Sequence[int] = ()  # for node 0, if `port` is taken by the time that it listens
    boot: str = ""  # tells this boot of the machine from the next
    comes_back: bool = False  # systemd or the swarm starts the launcher again, as after a reboot
    attempts_before: int = 0  # this and the next are for a pod, where JobSet makes the restarts
    restarts_outside: int = 0
    gpu_choices: Sequence[str] | None = None  # the UUIDs that it may have; by default all that are visible
    busy_gpus: Mapping[str, str] | None = None  # of a container's, those that another program uses, and which
    gpu_variable: str = ""  # in which a swarm names the GPUs that it has reserved for the container
    keeps_network: bool = False  # the settings name this machine's network, so NCCL may choose no other
    carried: Mapping[str, str] = field(default_factory=dict)  # an earlier execution's folders, and where each is copied
    code_of: str = ""  # JOB/N of an execution on this machine that has the same code
    is_due: bool = False  # it was queued, and its turn has come

    def with_secrets(self, secrets: Mapping[str, str]) -> LaunchRequest:
        variables = {name: value for name, value in secrets.items() if name not in (WEBHOOK, PIP)}
        of_pip = json.loads(secrets.get(PIP, "{}"))
        return replace(self, secret_env=variables, webhook=secrets.get(WEBHOOK, ""), pip_env=of_pip)

    @property
    def sweep(self) -> str:
        return self.provenance.sweep if self.provenance else ""

    @property
    def ports(self) -> list[int]:
        return [self.port, *self.spare_ports]

    @property
    def procs(self) -> int | None:
        """None for one on each GPU."""
        return None if self.procs_per_node == "auto" else self.procs_per_node

    @property
    def is_alone(self) -> bool:
        return len(self.ranks) in (0, self.nodes)

    @property
    def has_exec_server(self) -> bool:
        return self.hold or self.launcher not in TORCH_LAUNCHERS

    @property
    def uses_torchrun(self) -> bool:
        return not (self.command or self.has_exec_server)

    @property
    def exec_folder(self) -> Path:
        """Launchers run one command line on all nodes, so this folder has the same name on each."""
        return Path("/tmp", f"trainup-{hashlib.sha256(f'exec {self.token}'.encode()).hexdigest()[:16]}")


@dataclass(frozen=True)
class RunRecord:
    """What was started. It is written once, and before that once more if the run is queued."""

    job: str
    run_id: str  # empty in what stands in for a damaged record
    execution: int
    nodes: int = 1
    ranks: Sequence[int] = ()
    world_size: int | None = None
    release: str | None = None
    provenance: Provenance | None = field(default=None, metadata={"shape": Provenance})
    origin: Origin | None = field(default=None, metadata={"shape": Origin})
    notes: Notes = field(default_factory=Notes, metadata={"shape": Notes})
    output: str | None = None
    cwd: str | None = None
    logs: str | None = None
    stop_grace: float = 600
    created_at: float = 0

    # Of use only on the launcher's own machine.
    slots: int | None = None
    host: str = ""
    boot: str = ""
    port: int = 0
    tag: str = ""  # in the environment of all its processes
    exec_folder: str | None = field(default=None, metadata={"key": "door"})
    carried: Mapping[str, str] = field(default_factory=dict)
    refusal: str = ""  # why it could not start
    root: str = ""  # this and the next tell a work folder that was moved from one that was copied
    inode: int = 0

    @classmethod
    def of(cls, request: LaunchRequest) -> RunRecord:
        """With the fields that it shares with the request."""
        return cls(**{each.name: getattr(request, each.name) for each in fields(cls) if each.name in vars(request)})


@dataclass(frozen=True)
class Event:
    kind: EventKind
    rank: int = 0
    at: float | None = None
    attempt: int = 0
    text: str = ""
    value: Any = None
    agreed: bool = False  # an end that holds for the whole group


@dataclass(frozen=True)
class Report:
    """All that is known of one execution."""

    record: RunRecord = field(metadata={"shape": RunRecord})
    events: Sequence[Event] = field(default=(), metadata={"shape": Event})  # each node's in their order
    open: bool = True  # until its resource is deleted


def with_folders(text: str, output: str, needs: Sequence[Need] = ()) -> str:
    """Only the launcher knows them on every target. A second $ keeps a placeholder as it is."""

    def folder(found: re.Match[str]) -> str:
        if found[1] or not found[2]:
            return found[0][1:] if found[1] else output
        return next((str(getattr(need.runs[0], found[3])) for need in needs if need.name == found[2]), found[0])

    return re.sub(rf"(\$?)(?:{re.escape(OUTPUT)}|{FOLDER_OF_A_JOB})", folder, text)


def to_json(value: Any) -> Any:
    """A field that is None is left out."""
    if isinstance(value, (list, tuple)):
        return [to_json(each) for each in value]
    if not is_dataclass(value):
        return value
    return {_key(each): to_json(item) for each in fields(value) if (item := getattr(value, each.name)) is not None}


def from_json(shape: type[T], content: Json) -> T:
    """Keys that `shape` lacks are passed over. Raises TypeError if one that it needs is missing."""
    given = {}
    for each in fields(shape):  # type: ignore[arg-type]
        if (value := content.get(_key(each))) is not None:
            if inner := each.metadata.get("shape"):
                is_list = isinstance(value, list)
                value = [from_json(inner, item) for item in value] if is_list else from_json(inner, value)
            given[each.name] = value
    return shape(**given)


@lru_cache(maxsize=None)
def _key(each: Any) -> str:
    return each.metadata.get("key") or re.sub("_(.)", lambda found: found[1].upper(), each.name)
