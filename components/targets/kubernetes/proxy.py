"""One `kubectl proxy` for a process's many small requests, each of which costs far less than starting kubectl."""

import http.client
import os
import socket
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from http import HTTPStatus

from ...node.variables import without_pulumi
from . import kubectl
from .errors import NotFoundError
from .scripts import script

_PATIENCE_SECONDS = 5


class Proxy:
    """It listens in a folder that only this user can enter, and ends with this process, however that ends."""

    def __init__(self, flags: Sequence[str]) -> None:
        self._flags = flags
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._address = ""

    def ask(
        self, method: str, path: str, body: bytes | None = None, content_type: str = "application/json"
    ) -> bytes | None:
        """None where kubectl itself must be asked: the proxy is still starting, or there is a failure to explain."""
        with socket.socket(socket.AF_UNIX) as channel:
            channel.settimeout(_PATIENCE_SECONDS)
            try:
                channel.connect(self._started())
            except OSError:
                return None
            connection = http.client.HTTPConnection("localhost")
            connection.sock = channel
            try:
                connection.request(method, path, body, {"Content-Type": content_type})
                with connection.getresponse() as response:
                    content = response.read()
            except (OSError, http.client.HTTPException):
                self.close()
                return None
        if response.status == HTTPStatus.NOT_FOUND:
            raise NotFoundError(f"the cluster has no {path}")
        if response.status == HTTPStatus.UNAUTHORIZED or response.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            # The next one reads the kubeconfig anew, which may hold a fresh login by then.
            self.close()
        return content if response.status < HTTPStatus.MULTIPLE_CHOICES else None

    def close(self) -> None:
        with self._lock:
            if self._process:
                self._process.communicate()
                self._process = None

    def _started(self) -> str:
        with self._lock:
            if self._process is None:
                program = kubectl.command([*self._flags, "proxy"])
                self._address = os.path.join(tempfile.mkdtemp(prefix="trainup-"), "api")
                self._process = subprocess.Popen(
                    [*script("proxy"), self._address, *program],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env=without_pulumi(),
                    start_new_session=True,
                )
            return self._address
