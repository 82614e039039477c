"""Runs one build with pulumi-docker, in a stack of its own that is thrown away.

That provider calls its engine whenever Pulumi loads it. In the user's stack, every later `preview`, `up` and `refresh`
would need Docker, and a failed build would end the `up` halfway.
"""

import json
import os
import secrets
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ..spec.problems import refusal
from . import recipes, scratch
from .builds import Build
from .context import ContextError

_LAST_LINES = 20
# One outside the context would be put into it under a random name, and so spoil Docker's cache.
_DOCKERFILE = "context/.trainup.Dockerfile"
_INHERITED = ("PULUMI_HOME", "PULUMI_IGNORE_AMBIENT_PLUGINS")


class BuildError(Exception):
    """Holds the end of the build's output."""


def run(
    build: Build, dockerfile: str, name: str, environment: Mapping[str, str], progress: Callable[[str], None]
) -> None:
    """Pushes too, unless `name` is the build's local one. `environment` has DOCKER_HOST and the registries' logins."""
    # A recipe's few files may hold passwords, and a Dockerfile's may be gigabytes.
    with scratch.folder(in_memory=not build.context) as folder:
        _write_context(build, folder / "context")
        request = {
            "host": environment["DOCKER_HOST"],
            "name": name,
            "push": name != build.local_name,
            "context": str(folder / "context"),
            "dockerfile": str(folder / _DOCKERFILE),
            **build.image.model_dump(include={"args", "target", "platform"}),
        }
        files = {
            _DOCKERFILE: dockerfile,
            "request.json": json.dumps(request),
            "Pulumi.yaml": "name: trainup-build\nruntime: python\n",
            "__main__.py": "from trainup.images.build_program import main\n\nmain()\n",
        }
        _write(folder, files)
        variables = {
            **environment,
            **{key: os.environ[key] for key in _INHERITED if key in os.environ},
            "PULUMI_BACKEND_URL": "file://.",
            "PULUMI_CONFIG_PASSPHRASE": secrets.token_hex(16),
            "PULUMI_PYTHON_CMD": sys.executable,
            "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
            "PULUMI_SKIP_UPDATE_CHECK": "true",
        }
        _pulumi(["stack", "init", "build", "--no-select"], folder, variables, lambda _: None)
        _pulumi(["up", "--stack=build", "--yes", "--skip-preview", "--json"], folder, variables, progress)


def _write_context(build: Build, folder: Path) -> None:
    folder.mkdir()
    if not build.context:
        _write(folder, recipes.files(build.image.mirrors, build.certificate))
        return
    try:
        build.context.copy_to(folder)
    except ContextError as error:
        raise refusal(f"images.{build.name}.context", f"the folder {error.message}", error.remedy) from None


def _write(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8", errors="surrogateescape")


def _pulumi(words: list[str], folder: Path, variables: Mapping[str, str], progress: Callable[[str], None]) -> None:
    said: deque[str] = deque(maxlen=_LAST_LINES)
    with subprocess.Popen(
        ["pulumi", "--non-interactive", "--color=never", *words],
        cwd=folder,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        for event in process.stdout or ():
            for line in _lines(event):
                if line not in said:
                    said.append(line)
                    progress(line)
    if process.returncode:
        raise BuildError("\n".join(said))


def _lines(event: str) -> Iterator[str]:
    """What one line of Pulumi's output tells the user."""
    text = event
    with suppress(ValueError, AttributeError):
        found = json.loads(event).get("diagnosticEvent", {})
        text = "" if found.get("severity") == "debug" else found.get("message", "")
    for line in map(str.strip, text.splitlines()):
        if line and line != "update failed" and not line.startswith(("digest: sha256:", "using pulumi-resource-")):
            yield line[:500]
