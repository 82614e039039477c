"""What the launcher is asked to do for a run on this machine."""

import os
import shutil
import sys
from typing import Any

from ...runs.run import Run
from ..base import Stack
from .observe import root_of


def python_of(stack: Stack) -> str | None:
    """None if the one that the settings name is not there."""
    written = stack.settings.target.python
    if written is None:
        return sys.executable
    # Not resolved: a virtualenv's python is a link, and only works through it.
    found = shutil.which(stack.path(written) if "/" in written else written)
    return found and os.path.abspath(found)


def request(stack: Stack, run: Run) -> dict[str, Any]:
    """All but the secrets and the execution's number."""
    return {
        **run.launch_request(),
        "root": str(root_of(stack)),
        "owner": f"{stack.project}/{stack.name}",
        "release": run.release(),
        "python": python_of(stack),
        "ranks": list(range(run.job.nodes)),
        "host": "this machine",
        "leader": "127.0.0.1",
        "notes": {"volumes": sorted(run.job.named_volumes)},
    }
