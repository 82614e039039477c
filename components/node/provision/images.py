"""Docker's client as the login user can call it, and the images that it pulls."""

from __future__ import annotations

import base64
import json
import os
import re
import tempfile
from pathlib import Path

from . import docker, privilege, system
from .system import HostError, Json, Result

_LONGEST_PULL = 3 * 3600
_DOCKER_HUB = "https://index.docker.io/v1/"


class Client:
    """Goes through sudo only for a user who may not talk to the engine."""

    def __init__(self, message: Json) -> None:
        allowed = os.access(docker.SOCKET, os.W_OK)
        self._words, self._first = ([], "") if allowed else privilege.prefix(message, "Using Docker")

    def attempt(self, *words: str, stdin: str = "", timeout: float = 300) -> Result:
        return system.attempt([*self._words, *docker.CLIENT, *words], self._first + stdin, timeout=timeout)


def pull(client: Client, image: str, logins: Json) -> Json:
    """Return the image's id and digest. A copy that is there already will do if the registry fails."""
    # In memory, and gone after the pull: `docker login` would leave the password in the user's home.
    with tempfile.TemporaryDirectory(prefix="trainup-login-", dir="/dev/shm") as scratch:
        system.write_text(Path(scratch, "config.json"), json.dumps(client_settings(logins)), 0o600)
        pulled = client.attempt(*(["--config", scratch] if logins else []), "pull", image, timeout=_LONGEST_PULL)
    found = client.attempt("image", "inspect", image)
    if not found.ok:
        raise HostError(f"Docker cannot pull {image}: {pulled.errors.strip()}", _remedy(pulled.errors))
    [about] = json.loads(found.output)
    announced = re.findall(r"^Digest: (\S+)", pulled.output, re.MULTILINE)
    known = [name.partition("@")[2] for name in about["RepoDigests"] or []]
    stale = None if pulled.ok else pulled.errors.strip()
    return {"id": about["Id"], "digest": [*announced, *known, about["Id"]][0], "stale": stale}


def client_settings(logins: Json) -> Json:
    auths = {}
    for registry, login in logins.items():
        pair = f"{login['username']}:{login['password']}".encode()
        auths[_DOCKER_HUB if registry == "docker.io" else registry] = {"auth": base64.b64encode(pair).decode()}
    return {"auths": auths}


def _remedy(complaint: str) -> str:
    if re.search("HTTP response to HTTPS|x509", complaint):
        return "Give the host the registry's certificate, or list the registry under docker.insecureRegistries."
    if re.search("unauthorized|denied|no basic auth", complaint):
        return "Check the image's name, and the registry's entry under docker.logins."
    if re.search("not found|manifest unknown", complaint):
        return "Check the image's name and tag."
    return "If the host cannot reach that registry, name a mirror under trainup:mirrors."
