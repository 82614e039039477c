"""Where Pulumi keeps a project's state: in a back end of the user's, or else in the project's store."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from .. import store
from ..spec.problems import refusal
from ..store.files import STATE
from . import REAL_PULUMI
from .files import Project, child, pulumi_home, text

_PLAIN_CREDENTIALS = {"current", "accessTokens", "accounts", "version"}
_NOT_LOGGED_IN = re.compile("requires logging in|PULUMI_ACCESS_TOKEN must be set")


def of_the_user(project: Project) -> str | None:
    """Its URL."""
    if url := os.environ.get("PULUMI_BACKEND_URL") or text(child(child(project.document, "backend"), "url")):
        return url
    # A later login for another project must not hide the stacks that are here.
    if any((project.folder / store.FOLDER / STATE / "stacks").glob("*/*.json")):
        return None
    credentials: dict[str, str] = {}
    with suppress(OSError, ValueError):
        folder = Path(os.environ.get("PULUMI_CREDENTIALS_PATH") or pulumi_home())
        credentials = json.loads((folder / "credentials.json").read_text())
    if url := credentials.get("current", ""):
        return url
    if credentials.keys() - _PLAIN_CREDENTIALS or os.environ.get("PULUMI_CREDENTIAL_HELPER"):
        return _of_the_login(project.folder)
    return "https://api.pulumi.com" if os.environ.get("PULUMI_ACCESS_TOKEN") else None


@cache
def _of_the_login(folder: Path) -> str | None:
    """For credentials that only Pulumi can read, such as encrypted ones."""
    done = ask_pulumi(folder, "whoami", "--json")
    if not done.returncode:
        # Of Pulumi Cloud it gives the console's address, or none if it knows of no console.
        return re.sub(r"^https://app\.([^/]+).*", r"https://api.\1", json.loads(done.stdout)["url"]) or "https://"
    if _NOT_LOGGED_IN.search(done.stderr):
        return None
    message = f"Pulumi cannot tell which back end you are logged in to: {done.stderr.strip().removeprefix('error: ')}"
    raise refusal("", message, "Check `pulumi whoami`, or name the back end in PULUMI_BACKEND_URL.")


def ask_pulumi(folder: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    """The real one, since the virtualenv's would answer with its own defaults."""
    from .. import programs  # Slow to import.
    from . import toolchain

    if not (program := os.environ.get(REAL_PULUMI) or toolchain.of_wrapper() or shutil.which("pulumi")):
        raise refusal("", "The `pulumi` command is not on PATH.", "Run `source .venv/bin/activate` first.")
    quiet = {**os.environ, "PULUMI_CONFIG": "{}", "PULUMI_SKIP_UPDATE_CHECK": "true"}
    return programs.run(program, "--non-interactive", *arguments, cwd=folder, env=quiet)


def of_the_project(project: Project) -> str:
    folder = project.folder / store.FOLDER
    store.hide_from_git(folder)
    store.keep(project.folder, folder / STATE)
    return own_url(project)


def own_url(project: Project) -> str:
    return "file://" + re.sub("[%#?]", lambda found: f"%{ord(found[0]):X}", str(project.folder / store.FOLDER))


def mark(project: Project) -> str:
    """The same in every clone that shares the user's back end. The URL itself may hold a password."""
    url = (of_the_user(project) or "").partition("?")[0].rstrip("/")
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
