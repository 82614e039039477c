"""What a supervisor prepares for the nodes of its machine."""

from __future__ import annotations

import socket
from dataclasses import dataclass
from pathlib import Path

from ..protocol import LaunchRequest
from ..store import Execution
from .workers.gpus import Shares


@dataclass
class NodeContext:
    request: LaunchRequest
    execution: Execution
    tag: str  # in the environment of all that the run starts on this machine
    shares: Shares
    refusal: str = ""  # why the run cannot start here
    echo: bool = False
    leaves_on_term: bool = False
    forker: socket.socket | None = None

    @property
    def agent_file(self) -> Path:
        return self.execution.scratch / "trainup-torchrun.py"

    @property
    def exec_client_file(self) -> Path:
        return self.execution.scratch / "exec_client.py"

    @property
    def hooks_file(self) -> Path:
        return self.execution.scratch / "site" / "sitecustomize.py"

    def tag_of(self, rank: int) -> str:
        return f"{self.tag}/{rank}/"

    def name_of(self, rank: int) -> str:
        return f"node {rank} ({self.request.host})"
