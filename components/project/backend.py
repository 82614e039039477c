"""Where Pulumi keeps a project's state: in a back end of the user's, or else in the project's store."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from .. import store
from ..store.files import STATE
from .files import Project, child, pulumi_home, text


def of_the_user(project: Project, environment: Mapping[str, str]) -> str | None:
    """Its URL."""
    if url := environment.get("PULUMI_BACKEND_URL") or text(child(child(project.document, "backend"), "url")):
        return url
    # A later login for another project must not hide the stacks that are here.
    if any((project.folder / store.FOLDER / STATE / "stacks").glob("*/*.json")):
        return None
    with suppress(OSError, ValueError):
        folder = Path(environment.get("PULUMI_CREDENTIALS_PATH") or pulumi_home())
        if url := json.loads((folder / "credentials.json").read_text()).get("current"):
            return str(url)
    return "https://api.pulumi.com" if environment.get("PULUMI_ACCESS_TOKEN") else None


def of_the_project(project: Project) -> str:
    folder = project.folder / store.FOLDER
    store.hide_from_git(folder)
    store.keep(project.folder, folder / STATE)
    return "file://" + re.sub("[%#?]", lambda found: f"%{ord(found[0]):X}", str(folder))


def mark(project: Project) -> str:
    """The same in every clone that shares the user's back end. The URL itself may hold a password."""
    url = (of_the_user(project, os.environ) or "").partition("?")[0].rstrip("/")
    return hashlib.sha256(os.fsencode(_folder(project, url) or url)).hexdigest()[:8]


def _folder(project: Project, url: str) -> Path | None:
    written = unquote(url.removeprefix("file://").partition("?")[0])
    return (project.folder / os.path.expanduser(written)).resolve() if url.startswith("file://") else None


def clear_torn_writes(project: Project, url: str) -> None:
    """On a full disk Pulumi leaves these empty, and from then on fails with "unexpected end of JSON input"."""
    if folder := _folder(project, url):
        for pattern in ("locks/**/*.tmp", "locks/**/*.attrs", "stacks/**/*.attrs", "*.attrs"):
            for file in (folder / STATE).glob(pattern):
                with suppress(OSError):
                    if not file.stat().st_size:
                        file.unlink()
