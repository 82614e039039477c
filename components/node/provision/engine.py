"""Docker Engine's own API. Unlike the client, it takes a swarm's token without showing it in the list of processes."""

from __future__ import annotations

import http.client
import json
import socket
from contextlib import closing
from typing import Any

from ..protocol import Json
from ..system import HostError
from . import docker


class _Connection(http.client.HTTPConnection):
    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(docker.SOCKET)


def call(method: str, path: str, body: Json | None = None) -> Any:
    content = None if body is None else json.dumps(body)
    try:
        with closing(_Connection("docker", timeout=60)) as connection:
            connection.request(method, path, content, {"Content-Type": "application/json"})
            response = connection.getresponse()
            answer = json.loads(response.read() or "null")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise HostError(f"Docker does not answer: {error}.", "See whether it runs.") from None
    if response.status >= 300:
        raise HostError(f"Docker says: {answer['message']}")
    return answer
