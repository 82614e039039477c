"""Dealings with the Pulumi engine that its SDK does not cover."""

from __future__ import annotations

import atexit
import json
import os
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, NoReturn

import pulumi
from pulumi.runtime.settings import get_monitor

from .. import programs
from ..project import REAL_PULUMI
from ..spec.problems import Refusal, refusal

if TYPE_CHECKING:
    from ..targets.backend import Resources

# Pulumi's code for a program that has shown its error itself.
_ALREADY_REPORTED = 32


def refuse(refused: Refusal) -> NoReturn:
    """End at once. A program that ends normally with nothing registered would have everything deleted."""
    pulumi.log.error(str(refused))
    _exit()


def fail_at_the_end() -> None:
    """Let the program save its outputs, and then fail the `up`. Logging an error alone would not."""
    atexit.register(_exit)
    # The SDK's last call tells a newer engine that all went well, and that one then carries out its deletions.
    if monitor := get_monitor():
        monitor.SignalAndWaitForShutdown = lambda _: _exit()


def _exit() -> NoReturn:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(_ALREADY_REPORTED)


def previous_state(*, with_secrets: bool = False) -> Future[Resources]:
    """The stack's resources before this `up`. They are read in the background, while the program is imported."""
    # A file back end from before project-scoped stacks knows only the short name.
    names = (f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}", pulumi.get_stack())
    # The wrapper has set up our environment for this very stack, and need not start again.
    program = os.environ.get(REAL_PULUMI, "pulumi")
    return ThreadPoolExecutor(1).submit(resources_of, *names, program=program, with_secrets=with_secrets)


def resources_of(*names: str, program: str = "pulumi", with_secrets: bool = False) -> Resources:
    """Of the first stack that can be read."""
    for name in names:
        done = pulumi_command("stack", "export", "--stack", name, *["--show-secrets"] * with_secrets, program=program)
        if not done.returncode:
            resources: Resources = (json.loads(done.stdout)["deployment"] or {}).get("resources") or []
            return resources
    raise refusal("", f"The stack's state cannot be read: {done.stderr.strip()}", "Check `pulumi stack export`.")


def require_plugin(name: str) -> None:
    from ..project.plugins import Plugin  # Slow to import, and `local` needs none.

    if not (plugin := Plugin.named(name)).find():
        pulumi.log.info(f"Downloading Pulumi's {name} plugin {plugin.version}", ephemeral=True)
        plugin.install("pulumi")


def pulumi_command(*arguments: str, program: str = "pulumi") -> subprocess.CompletedProcess[str]:
    environment = {name: value for name, value in os.environ.items() if name != "PULUMI_CONFIG"}
    try:
        return programs.run(program, "--non-interactive", *arguments, env=environment)
    except FileNotFoundError:
        raise refusal("", "The `pulumi` command is not on PATH.", "Run `source .venv/bin/activate` first.") from None
