"""Docker's client as the login user can call it, and the images that it pulls or loads."""

from __future__ import annotations

import base64
import hashlib
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Iterable, Iterator

from .. import system
from ..protocol import Json
from ..system import HostError, Result
from . import docker, privilege

_LONGEST_PULL = 3 * 3600
_DOCKER_HUB = "https://index.docker.io/v1/"


class Client:
    """Goes through sudo only for a user who may not talk to the engine."""

    def __init__(self, message: Json) -> None:
        allowed = os.access(docker.SOCKET, os.W_OK)
        if not allowed and (reason := privilege.obstacle(message)):
            raise docker.needs_root(reason)
        words, self.first_line = ([], "") if allowed else privilege.prefix(message, "Using Docker")
        self.argv = [*words, *docker.CLIENT]

    def attempt(self, *words: str, stdin: str = "", timeout: float = 300) -> Result:
        return system.attempt([*self.argv, *words], self.first_line + stdin, timeout=timeout)


def pull(client: Client, image: str, logins: Json) -> Json:
    """Return the image's id and digest. A copy that is there already will do if the registry fails."""
    auths = {}
    for registry, login in logins.items():
        pair = f"{login['username']}:{login['password']}".encode()
        auths[_DOCKER_HUB if registry == "docker.io" else registry] = {"auth": base64.b64encode(pair).decode()}
    # In memory, and gone after the pull: `docker login` would leave the password in the user's home.
    with tempfile.TemporaryDirectory(prefix="trainup-login-", dir="/dev/shm") as scratch:
        system.write_text(Path(scratch, "config.json"), json.dumps({"auths": auths}), 0o600)
        pulled = client.attempt(*(["--config", scratch] if logins else []), "pull", image, timeout=_LONGEST_PULL)
    found = client.attempt("image", "inspect", image)
    if not found.ok:
        raise HostError(f"Docker cannot pull {image}: {pulled.errors.strip()}", _remedy(pulled.errors))
    [about] = json.loads(found.output)
    announced = re.findall(r"^Digest: (\S+)", pulled.output, re.MULTILINE)
    known = [name.partition("@")[2] for name in about["RepoDigests"] or []]
    stale = None if pulled.ok else pulled.errors.strip()
    return {"id": about["Id"], "digest": [*announced, *known, about["Id"]][0], "stale": stale}


def content_digest(layers: Iterable[str]) -> str:
    """For an image that is in no registry. Its id will not do: Docker's two kinds of image store compute it apart."""
    return "sha256:" + hashlib.sha256(" ".join(layers).encode()).hexdigest()


def loaded(client: Client, image: str) -> Json | None:
    """As `pull` answers."""
    found = client.attempt("image", "inspect", image)
    if not found.ok:
        return None
    [about] = json.loads(found.output)
    return {"id": about["Id"], "digest": content_digest(about["RootFS"]["Layers"]), "stale": None}


def find(message: Json) -> Json:
    image = loaded(Client(message), message["image"]) if os.path.exists(docker.SOCKET) else None
    return {"content": image and image["digest"]}


def load(message: Json) -> None:
    """What `docker save` wrote follows on standard input, in chunks. A line before each gives its size."""
    client, variables = Client(message), {**os.environ, "PATH": system.search_path()}
    with tempfile.TemporaryFile() as output:
        argv = [*client.argv, "load", "--quiet"]
        process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=output, stderr=output, env=variables)
        assert process.stdin
        try:
            # All chunks are read even if Docker stops early, so that the other end hears why.
            for chunk in itertools.chain([client.first_line.encode()], _chunks()):
                with suppress(BrokenPipeError):
                    process.stdin.write(chunk)
        finally:
            process.communicate()
        result = Result(process.returncode, "", system.written_to(output))
    if not result.ok:
        raise HostError(f"Docker cannot load the image: {result.last_words}", "See whether its disk is full.")


def _chunks() -> Iterator[bytes]:
    for line in iter(sys.stdin.buffer.readline, b""):
        if not int(line):
            return
        yield sys.stdin.buffer.read(int(line))
    raise HostError("The connection ended in the middle of an image.", "Try again.")


def _remedy(complaint: str) -> str:
    if re.search("HTTP response to HTTPS|x509", complaint):
        return "Give the host the registry's certificate, or list the registry under docker.insecureRegistries."
    if re.search("unauthorized|denied|no basic auth", complaint):
        return "Check the image's name, and the registry's entry under docker.logins."
    if re.search("not found|manifest unknown", complaint):
        return "Check the image's name and tag."
    return "If the host cannot reach that registry, name a mirror under trainup:mirrors."
