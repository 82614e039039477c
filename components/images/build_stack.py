"""Runs one build with pulumi-docker, in a stack of its own that is thrown away.

That provider calls its engine whenever Pulumi loads it. In the user's stack, every later `preview`, `up` and `refresh`
would need Docker, and a failed build would end the `up` halfway. Pulumi's automation API does not fit: it passes on the
user's stack's secrets with the environment, and writes the build's unmasked output to a file.
"""

import json
import os
import secrets
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial

from .. import programs
from ..folders import cache_folder, scratch
from ..spec.problems import refusal
from . import recipes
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
    said: deque[str] = deque(maxlen=_LAST_LINES)

    def tell(event: str) -> None:
        for line in _lines(event):
            if line not in said:
                said.append(line)
                progress(line)

    # A recipe's few files may hold passwords, and a Dockerfile's may be gigabytes.
    with scratch(cache_folder() if build.context else None) as folder:
        (folder / "context").mkdir()
        try:
            if build.context:
                build.context.copy_to(folder / "context")
        except ContextError as error:
            raise refusal(f"images.{build.name}.context", f"the folder {error.message}", error.remedy) from None
        recipe = {} if build.context else recipes.files(build.image.mirrors, build.certificate)
        arguments = {
            "context": str(folder / "context"),
            "dockerfile": str(folder / _DOCKERFILE),
            **build.image.model_dump(include={"args", "target", "platform"}),
        }
        files = {
            **{f"context/{path}": text for path, text in recipe.items()},
            _DOCKERFILE: dockerfile,
            "request.json": json.dumps([environment["DOCKER_HOST"], name, name == build.local_name, arguments]),
            "Pulumi.yaml": "name: trainup-build\nruntime: {name: python, options: {toolchain: pip}}\n",
            "__main__.py": "from trainup.images.build_program import main\n\nmain()\n",
        }
        for path, text in files.items():
            (folder / path).write_text(text, encoding="utf-8", errors="surrogateescape")
        variables = {
            **environment,
            **{key: os.environ[key] for key in _INHERITED if key in os.environ},
            "PULUMI_BACKEND_URL": "file://.",
            "PULUMI_CONFIG_PASSPHRASE": secrets.token_hex(16),
            "PULUMI_PYTHON_CMD": sys.executable,
            "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
            "PULUMI_SKIP_UPDATE_CHECK": "true",
        }
        pulumi = partial(programs.run, "pulumi", "--non-interactive", "--color=never", cwd=folder, env=variables)
        if (done := pulumi("stack", "init", "build", "--no-select")).returncode:
            raise BuildError(done.stderr.strip())
        if pulumi("up", "--stack=build", "--yes", "--skip-preview", "--json", progress=tell).returncode:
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
