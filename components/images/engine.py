"""The Docker engine that builds: the one that this machine's `docker` command talks to."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from .. import programs
from ..node.provision.files import CHUNK
from ..node.provision.images import content_digest
from ..node.system import without_pulumi
from ..spec.problems import Refusal, refusal

_GET_ONE = "Install and start Docker on this machine, or set DOCKER_HOST to one that has it, as in ssh://ubuntu@gpu1."
_PATIENCE = 60


@dataclass(frozen=True)
class Stored:
    id: str
    content: str
    """Names the same files on every engine, which an image's id does not."""
    digests: tuple[str, ...]
    """NAME@DIGEST, for each registry that it has been in."""


@dataclass(frozen=True)
class Engine:
    """Its methods raise Refusal."""

    host: str

    @classmethod
    def find(cls) -> "Engine":
        """Pulumi's provider knows nothing of Docker's contexts, so the client is asked for the address."""
        if not shutil.which("docker"):
            raise refusal("", "there is no `docker` command.", _GET_ONE)
        engine = cls(os.environ.get("DOCKER_HOST", ""))
        try:
            engine = engine if engine.host else cls(engine.run("context", "inspect", "-f{{.Endpoints.docker.Host}}"))
            # Neither the client nor the provider ever gives up on an engine that takes a call and says nothing.
            engine.run("version", "--format={{.Server.Version}}", timeout=_PATIENCE)
        except subprocess.TimeoutExpired:
            raise refusal("", f"Docker at {engine.host} has not answered in {_PATIENCE} s.", "Restart it.") from None
        except Refusal as error:
            raise refusal("", f"Docker does not answer: {error}", _GET_ONE) from None
        return engine

    def stored(self, name: str) -> Stored | None:
        try:
            [about] = json.loads(self.run("image", "inspect", name))
        except Refusal as error:
            if re.search("no such image|image not known", str(error), re.IGNORECASE):
                return None
            raise
        return Stored(about["Id"], content_digest(about["RootFS"]["Layers"]), tuple(about["RepoDigests"] or ()))

    def save(self, name: str) -> Iterator[bytes]:
        with tempfile.TemporaryFile() as errors:
            command, variables = ["docker", "save", name], self._variables(None)
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, env=variables) as process:
                while process.stdout and (chunk := process.stdout.read(CHUNK)):
                    yield chunk
            if process.returncode:
                errors.seek(0)
                message = f"Docker cannot write {name} out: {errors.read().decode(errors='replace').strip()}"
                raise refusal("", message, "Check that its disk has room, and try again.")

    def run(
        self, *words: str | Path, environment: Mapping[str, str] | None = None, timeout: float | None = None
    ) -> str:
        done = programs.run("docker", *words, env=self._variables(environment), timeout=timeout)
        if done.returncode:
            raise refusal("", done.stderr.strip() or f"`docker {words[0]}` failed.")
        return done.stdout.strip()

    def _variables(self, environment: Mapping[str, str] | None) -> dict[str, str]:
        return dict(environment or without_pulumi()) | ({"DOCKER_HOST": self.host} if self.host else {})
