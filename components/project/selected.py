"""The stack that `pulumi stack select` chose. Pulumi is slow to ask, so its files come first."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..command_line import from_variable
from . import backend
from .files import Project, pulumi_home


def selected_stack(project: Project) -> str | None:
    if chosen := from_variable("--stack") or os.environ.get("PULUMI_STACK"):
        return chosen
    workspace = _workspace(project)
    # A newer Pulumi has one for each back end, and leaves that of an older one in the file.
    if by_backend := workspace.get("stacks"):
        users = backend.of_the_user(project)
        if stack := by_backend.get(users or backend.own_url(project)):
            return str(stack)
        if users:  # Pulumi may spell its URL in another way.
            return backend.ask_pulumi(project.folder, "stack", "--show-name").stdout.strip() or None
    return workspace.get("stack")


def _workspace(project: Project) -> dict[str, Any]:
    """An older Pulumi names it after the path that the shell shows, links and all, and a newer after the real one."""
    shown = Project.around(Path(os.environ.get("PWD") or "/"))
    found = []
    for file in (
        *([shown.file] if shown and shown.file.samefile(project.file) else []),
        project.file,
        project.file.resolve(),
    ):
        mark = hashlib.sha1(os.fsencode(file), usedforsecurity=False).hexdigest()
        with suppress(OSError, ValueError):
            found.append(json.loads((pulumi_home() / f"workspaces/{project.name}-{mark}-workspace.json").read_text()))
    return max(found, key=lambda each: "stacks" in each, default={})
