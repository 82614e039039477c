"""Held jobs, and a shell on one node of a running job."""

import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ...machines import errors
from ...machines.errors import HostError
from ...machines.reach import Remote
from ...machines.ssh.client import Client
from ...node.protocol import TORCH_LAUNCHERS
from ...node.provision.system import Json
from ...runs.run import Run
from ...runs.status import RunStatus
from ...spec.problems import Problem, Refusal
from . import records


def validate_hold(run: Run, runs: Mapping[str, Run]) -> Iterator[Problem]:
    job, path = run.job, f"jobs.{run.name}"
    if job.hold and job.wait == "finished":
        yield Problem(f"{path}.wait", "finished, but a held job never finishes.", "Use wait: started.")
    if job.hold and job.launcher not in TORCH_LAUNCHERS and (run.script or job.module or run.command):
        remedy = f"Remove hold, or leave the script out and start it from `trainup shell {run.name}`."
        yield Problem(f"{path}.hold", f"true, but {job.launcher} cannot start a held job.", remedy)
    for name in job.after:
        if name in runs and runs[name].job.hold:
            yield Problem(f"{path}.after", f"{name} is held, and so never succeeds.", "Take it off the list.")


def enter(host: Remote, status: RunStatus, command: Sequence[str], *, in_container: bool) -> int:
    """Return the exit code of the command, or of the shell."""
    tty = sys.stdin.isatty() and sys.stdout.isatty()
    about: Json = {"job": status.job, "ticket": records.ticket_of(status), "inContainer": in_container, "tty": tty}
    try:
        words = host.call("shell-command", **about)["words"]
    except HostError as error:
        raise Refusal([errors.problem(host.name, error)]) from None
    with tempfile.TemporaryDirectory(prefix="trainup-ssh-") as folder:
        client = Client(host.hop, Path(folder))
        ssh = client.argv("-o", "LogLevel=ERROR", *["-t"] * tty)
        return subprocess.run([*ssh, shlex.join([*words, *command])], env=client.environment()).returncode
