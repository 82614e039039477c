"""A request, checked and with its defaults filled in."""

from __future__ import annotations

import hashlib
import os
import re
import socket
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from .errors import LaunchError
from .launch.group import network
from .store import Json

# Each rank's output has a pipe, and one message carries them all to torchrun.
MOST_PROCS_PER_NODE = 240
TORCH_LAUNCHERS = ("torchrun", "torch-launch")
LAUNCHERS = (*TORCH_LAUNCHERS, "deepspeed", "mpirun", "horovod")
OUTPUT = "${TRAINUP_OUTPUT}"


@dataclass(frozen=True)
class LaunchRequest:
    job: str
    run_id: str
    execution: int | None
    owner: str
    host: str
    script: str | None
    module: str | None
    command: list[str] | None
    args: list[str]
    launcher: str
    given_python: str
    workdir: str
    output: str
    carried: dict[str, str]  # an earlier execution's folders that are elsewhere, each with where it is copied to
    links: dict[str, str]
    makes_links: bool  # else the volume's server has
    left_out: dict[str, str]  # see left_out.py
    env: dict[str, str]
    secret_env: dict[str, str] = field(repr=False)
    token: str = field(repr=False)
    nodes: int
    ranks: list[int]
    procs: int | None  # None: one per GPU
    gpus: int | None
    gpu_choices: list[str] | None
    leader: str
    port: int
    restarts: int
    timeout: float | None
    stop_grace: float
    join_timeout: float
    rejoin_timeout: float
    silence: float
    checks: str  # refuse, warn or off
    shares_output: bool  # all nodes are meant to see the same output folder
    stall_after: float | None
    restarts_on_stall: bool
    advice: str  # for when nodes do not meet
    hold: bool
    in_container: bool
    python_folder: int | None = None  # a descriptor

    @property
    def python(self) -> str:
        """It may be in a project that is moved while the job runs."""
        if self.python_folder is not None and not os.path.exists(self.given_python):
            with suppress(OSError):
                folder = os.readlink(f"/proc/self/fd/{self.python_folder}")
                if os.path.exists(moved := os.path.join(folder, os.path.basename(self.given_python))):
                    return moved
        return self.given_python

    @property
    def is_alone(self) -> bool:
        return len(self.ranks) == self.nodes

    @property
    def has_exec_server(self) -> bool:
        return self.hold or self.launcher not in TORCH_LAUNCHERS

    @property
    def exec_folder(self) -> Path:
        """Launchers run one command line on all nodes, so this folder has the same name on each."""
        return Path("/tmp", f"trainup-{hashlib.sha256(f'door {self.token}'.encode()).hexdigest()[:16]}")


def with_output(text: str, output: str) -> str:
    """Only the launcher knows the output folder on every target. A second $ keeps the placeholder as it is."""
    return re.sub(rf"(\$?){re.escape(OUTPUT)}", lambda found: OUTPUT if found[1] else output, text)


def with_connection(request: Json) -> Json:
    """A run that is all on this machine can choose its own port and token."""
    nodes = request.get("nodes") or 1
    if len(request.get("ranks") or range(nodes)) < nodes:
        return request
    port, token = request.get("port") or network.reserved_port(), request.get("token") or os.urandom(32).hex()
    return {**request, "port": port, "token": token}


def from_request(request: Json) -> LaunchRequest:
    given = {key: value for key, value in request.items() if value is not None}
    nodes = given.get("nodes", 1)
    procs = given.get("procsPerNode", 1)

    def filled(text: str) -> str:
        return with_output(text, given.get("output", ""))

    made = LaunchRequest(
        job=given["job"],
        run_id=given.get("runId", ""),
        execution=given.get("execution"),
        owner=given.get("owner", ""),
        host=given.get("host") or socket.gethostname(),
        script=filled(given.get("script", "")) or None,
        module=given.get("module"),
        command=[*map(filled, given.get("command", []))] or None,
        args=[*map(filled, given.get("args", []))],
        launcher=given.get("launcher", "torchrun"),
        given_python=given.get("python", sys.executable),
        workdir=given.get("cwd", ""),
        output=given.get("output", ""),
        carried=given.get("carried", {}),
        links={name: filled(target) for name, target in given.get("links", {}).items()},
        makes_links=given.get("makesLinks", True),
        left_out=given.get("leftOut", {}),
        env={name: filled(value) for name, value in given.get("env", {}).items()},
        secret_env=given.get("secretEnv", {}),
        token=given.get("token", ""),
        nodes=nodes,
        ranks=sorted(given.get("ranks", range(nodes))),
        procs=None if procs == "auto" else procs,
        gpus=given.get("gpus"),
        gpu_choices=given.get("gpuChoices"),
        leader=given.get("leader", "127.0.0.1"),
        port=given.get("port", 0),
        restarts=given.get("restarts", 0),
        timeout=given.get("timeout"),
        stop_grace=given.get("stopGrace", 30),
        join_timeout=given.get("joinTimeout", 600),
        rejoin_timeout=given.get("joinTimeout", 120),
        silence=given.get("silence", 30),
        checks=given.get("checks", "refuse"),
        shares_output=given.get("sharedOutput", False) and nodes > 1,
        stall_after=given.get("stallAfter"),
        restarts_on_stall=given.get("onStall") == "restart",
        advice=given.get("advice", "See whether all nodes run, and whether a firewall is in the way."),
        hold=given.get("hold", False),
        in_container=given.get("inContainer", False),
    )
    _check(made)
    return made


def _check(request: LaunchRequest) -> None:
    entries = sum(bool(entry) for entry in (request.script, request.module, request.command))
    if entries > 1 or not (entries or request.hold):
        raise LaunchError(f"Job {request.job} needs exactly one of script, module and command.")
    if request.launcher not in LAUNCHERS:
        raise LaunchError(f"The launcher {request.launcher!r} is unknown here.", f"Use {' or '.join(LAUNCHERS)}.")
    if request.hold and entries and request.launcher not in TORCH_LAUNCHERS:
        raise LaunchError(f"A held job cannot be started by {request.launcher}.", "Start it from `trainup shell`.")
    if request.has_exec_server and len(request.ranks) > 1:
        raise LaunchError("hold, deepspeed, mpirun and horovod need a machine or container for each node.")
    if not request.ranks or len(set(request.ranks) & set(range(request.nodes))) != len(request.ranks):
        raise LaunchError(f"The node ranks {request.ranks} do not fit a job of {request.nodes} nodes.")
    if request.procs is not None and not 1 <= request.procs <= MOST_PROCS_PER_NODE:
        raise LaunchError(f"procsPerNode is {request.procs}.", f"Use 1 to {MOST_PROCS_PER_NODE}, or auto.")
    if not request.is_alone and not (request.token and request.port):
        raise LaunchError("A run on several machines needs the same token and port on each.")
    for position, argument in enumerate(request.args, 1):
        _check_text(f"Argument {position}", argument)
    for name, value in {**request.env, **request.secret_env}.items():
        if not name or "=" in name:
            raise LaunchError(f"{name!r} cannot name an environment variable.")
        _check_text(f"The variable {name}", name + value)


def _check_text(what: str, text: str) -> None:
    if "\0" in text:
        raise LaunchError(f"{what} contains a NUL character, which no program can receive.", "Remove it.")
    if len(os.fsencode(text)) > 128 * 1024 - 2:
        raise LaunchError(f"{what} is longer than 128 KiB, which no program can receive.", "Put it in a file.")
