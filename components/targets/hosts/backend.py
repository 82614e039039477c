"""The runs on SSH hosts."""

import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...machines import errors
from ...machines.errors import HostError
from ...machines.fleet import Fleet
from ...machines.reach import Remote, ask_all, on_each
from ...machines.ssh.client import Client
from ...node.protocol import Json
from ...node.provision.runs import LAUNCH_ID
from ...runs.status import RunStatus
from ...spec.problems import refusal, refuse_any
from ..backend import Backend, Listing, LogBatch
from ..stack import Stack
from . import records

if TYPE_CHECKING:
    from ...runs.run import Run


class HostsBackend(Backend):
    poll_seconds = 0.25

    def __init__(self, stack: Stack) -> None:
        super().__init__(stack)
        self.fleet = Fleet(stack.settings.target, stack.settings.volumes, stack.home, stack.folder, stack.name)

    def render(self, runs: Mapping[str, "Run"]) -> str:
        from . import render  # Slow to import.

        return render.render(self.stack, self.fleet, runs)

    def list(self, job: str | None = None) -> Listing:
        answers = on_each(self.fleet.hosts.values(), lambda host: host.glance("runs", job=job))
        copied = sorted(each for answer in answers.values() if isinstance(answer, dict) for each in answer["files"])
        volumes = self.fleet.volumes.items()
        files = {name: version for version, root in copied for name, each in volumes if each.mount == root}
        expected = [name for name, each in self.stack.settings.jobs.items() if each.enabled and job in (None, name)]
        executions = records.executions(answers, expected)
        latest = {each.job: each for each in executions}
        return Listing(executions if job else [*latest.values()], files, [*errors.problems(answers)])

    def logs(self, status: RunStatus, cursor: Any = None, tail: int | None = None) -> LogBatch:
        def read(host: Remote) -> Json:
            return host.call("run-logs", job=status.job, execution=status.execution, offsets=cursor or {}, tail=tail)

        answers = self._on_its_hosts(status, read)
        heard = [answer for answer in answers.values() if not isinstance(answer, HostError)]
        if not heard:
            refuse_any(errors.problems(answers))
        return LogBatch.of_launchers({rank: log for each in heard for rank, log in each.items()}, cursor or {})

    def exec(self, status: RunStatus, rank: int, command: Sequence[str]) -> int:
        if not (host := self.fleet.hosts.get(status.notes.hosts[rank])):
            raise refusal("", f"Node {rank} of {status.job} is on {status.notes.hosts[rank]}, which is not in use.")
        tty, in_container = sys.stdin.isatty() and sys.stdout.isatty(), self.stack.settings.target.runtime == "docker"
        about: Json = {"job": status.job, LAUNCH_ID: status.notes.launch_id, "inContainer": in_container, "tty": tty}
        words = ask_all([host], lambda _: host.call("shell-command", **about))[host.name]["words"]
        with tempfile.TemporaryDirectory(prefix="trainup-ssh-") as folder:
            client = Client(host.hop, Path(folder))
            ssh = client.argv("-o", "LogLevel=ERROR", *["-t"] * tty)
            return subprocess.run([*ssh, shlex.join([*words, *command])], env=client.environment()).returncode

    def stop(self, status: RunStatus) -> RunStatus:
        def stop(host: Remote) -> Json:
            with host.apart() as call:
                return call("stop-run", job=status.job, **{LAUNCH_ID: status.notes.launch_id})

        refuse_any(errors.problems(self._on_its_hosts(status, stop)))
        return self.list().latest[status.job]

    def _on_its_hosts(self, status: RunStatus, work: Callable[[Remote], Json]) -> dict[str, Json | HostError]:
        if not status.notes.hosts:
            raise refusal(f"jobs.{status.job}", f"no host that answers has a record of it. {status.cause}")
        return on_each((self.fleet.hosts[name] for name in status.notes.hosts if name in self.fleet.hosts), work)
