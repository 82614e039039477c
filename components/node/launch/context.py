"""What a supervisor prepares for the nodes of its machine."""

from __future__ import annotations

import os
import socket
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..protocol import LaunchRequest
from ..store import Execution
from .workers.gpus import Allocation


@dataclass
class NodeContext:
    request: LaunchRequest
    execution: Execution
    allocation: Allocation = field(init=False)
    tag: str = field(default_factory=lambda: os.urandom(16).hex())  # in the environment of all that the run starts here
    refusal: str = ""  # why the run cannot start here
    echo: bool = False
    leaves_on_term: bool = False
    is_back: bool = False  # after a reboot, or in a new container
    login_variables: dict[str, str] | None = None  # for a unit, which would have none of them
    mounts: dict[str, str] = field(default_factory=dict)  # as they were at the start
    packages: str = ""  # that the job's layers have
    forks: bool = True  # until a forker has failed
    forker: socket.socket | None = None
    forker_is_early: bool = False  # and so lacks the job's variables
    python_folder: int | None = None  # a descriptor

    def __post_init__(self) -> None:
        self.allocation = Allocation(self.request.procs or 1)

    def follow_python(self) -> None:
        """It may be in a project that is moved while the job runs."""
        if self.python_folder is not None and not os.path.exists(self.request.python):
            with suppress(OSError):
                folder = os.readlink(f"/proc/self/fd/{self.python_folder}")
                if os.path.exists(moved := os.path.join(folder, os.path.basename(self.request.python))):
                    self.request = replace(self.request, python=moved)

    @property
    def agent_file(self) -> Path:
        return self.execution.scratch / "trainup-torchrun.py"

    @property
    def exec_client_file(self) -> Path:
        return self.execution.scratch / "exec_client.py"

    @property
    def hooks_file(self) -> Path:
        return self.execution.scratch / "site" / "sitecustomize.py"

    def nccl_pipes(self, rank: int) -> Path:
        return self.execution.scratch / f"nccl-{rank}-"

    def tag_of(self, rank: int) -> str:
        return f"{self.tag}/{rank}/"

    def name_of(self, rank: int) -> str:
        return f"node {rank} ({self.request.host})"
