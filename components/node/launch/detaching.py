"""Starts a supervisor in the background, and gives it its run. `supervisor.in_background` is the other end."""

from __future__ import annotations

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from .. import linger
from ..errors import LaunchError
from ..protocol import LaunchRequest, to_json
from ..store import Execution
from . import validation
from .workers import agent, environment

# Loads `node` alone, from a folder or a zip, under whatever name it was installed.
_BOOT = (
    "import sys, types; node = sys.modules['node'] = types.ModuleType('node'); "
    "node.__path__ = [sys.argv[1]]; import node.{0}; node.{0}.{1}()"
)
_PACKAGE = Path(os.path.abspath(__file__)).parents[1]
_SWAY_AN_IMPORT = ("PYTHON", "LD_", "TORCH")


def node_command(module: str, function: str, *words: str, package: Path | None = None) -> list[str]:
    return [sys.executable, "-I", "-S", "-c", _BOOT.format(module, function), str(package or _PACKAGE), *words]


def supervisor_command(function: str, *words: str, package: Path | None = None) -> list[str]:
    return node_command("launch.supervisor", function, "trainup-launcher", *words, package=package)


class Detached:
    """It ends by itself if its starter does so first."""

    def __init__(self, folder: Path, package: Path | None = None, *, is_early: bool = False) -> None:
        """An early one imports torchrun while it waits for its run."""
        self._locks, theirs = socket.socketpair()
        words = supervisor_command(
            "in_background", str(theirs.fileno()), "early" if is_early else "now", str(folder), package=package
        )
        with theirs:
            self._process = subprocess.Popen(
                [*linger.own_scope(), *words],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd="/",
                env=environment.inherited(),
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    @classmethod
    def ahead_of(cls, request: LaunchRequest, folder: Path) -> Detached | None:
        """Nothing of the job's has a part in it yet: not its code, its folders or its variables."""
        is_plain = not (
            request.layers or any(name.startswith(_SWAY_AN_IMPORT) for name in (*request.env, *request.secret_env))
        )
        # Lingering is switched on with the run, and only then has the supervisor a scope to go to.
        if request.uses_torchrun and request.python == sys.executable and is_plain and not linger.can_switch_on():
            return cls(folder, is_early=True)
        return None

    def hand_over(self, turn: int, request: LaunchRequest, execution: Execution) -> None:
        given = {"request": to_json(validation.completed(request)), "folder": str(execution.folder)}
        with execution.keep_alive() as alive, self._locks:
            agent.send(self._locks, b".", [turn, alive.fileno()])
            said = self._process.communicate(json.dumps(given).encode())[0]
        if not execution.has_had_a_launcher():
            last_line = said.decode(errors="replace").strip().rpartition("\n")[2]
            raise LaunchError(f"The run's supervisor did not start: {last_line or 'it was killed'}")

    def dismiss(self) -> None:
        """Unless it has its run."""
        if self._process.returncode is None:
            self._locks.close()
            self._process.communicate()
