"""Requests to a cluster by way of one `kubectl proxy`. A kubectl for each would take ten times as long.

Its socket is in a folder that only this user can enter.
"""

import gzip
import json
import os
import socket
import struct
import subprocess
import tempfile
import threading
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import IO

from ...node.system import without_pulumi
from . import kubectl
from .kubectl import KubectlError, UnreachableError
from .scripts import script

REQUEST_SECONDS = 60
_TRIES = 10
_LOGIN_SECONDS = 30
# A socket's whole path may have about 100 bytes.
_LONGEST_FOLDER = 60


class _Process:
    """It ends when nothing refers to this any more."""

    def __init__(self, flags: Sequence[str]) -> None:
        self.began, words = time.monotonic(), kubectl.command([*flags, "proxy"])
        is_short = len(os.fsencode(tempfile.gettempdir())) < _LONGEST_FOLDER
        folder = tempfile.mkdtemp(prefix="trainup-kubectl-", dir=None if is_short else "/tmp")
        self._socket, self._errors = f"{folder}/socket", tempfile.TemporaryFile()  # noqa: SIM115
        process = subprocess.Popen(
            [*script("proxy"), folder, *words, f"--unix-socket={self._socket}"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=without_pulumi(),
            # Pulumi kills its programs' process groups, which would leave the folder. A login may need the terminal.
            start_new_session=not os.isatty(0),
        )
        weakref.finalize(self, _end, process, self._errors)
        assert process.stdin and process.stdout
        if not any(self._socket.encode() in line for line in process.stdout):
            raise kubectl.failure(self.complaints())
        if hasattr(socket, "SO_PEERCRED"):
            with self.connect(REQUEST_SECONDS) as channel:
                pid = struct.unpack("3i", channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
            process.stdin.write(b"%d\n" % pid if pid else b"")

    def connect(self, seconds: float) -> socket.socket:
        with socket.socket(socket.AF_UNIX) as channel:
            channel.settimeout(seconds)
            channel.connect(self._socket)
            return channel.dup()

    def complaints(self) -> str:
        """Those of a login plugin too. kubectl's own log repeats what it has answered."""
        said = os.pread(self._errors.fileno(), 1 << 16, 0).decode(errors="replace")
        return "".join(line for line in said.splitlines(keepends=True) if "proxy_server.go" not in line)


def _end(process: "subprocess.Popen[bytes]", errors: IO[bytes]) -> None:
    with process, errors:
        pass


class Proxy:
    """It starts with the first request. Threads may share it."""

    def __init__(self, flags: Sequence[str], prefix: str) -> None:
        self._flags, self._prefix = flags, prefix
        self._process: _Process | None = None
        self._turn = threading.Lock()

    def request(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        seconds: float = REQUEST_SECONDS,
    ) -> bytes:
        """It may be sent twice. Raises KubectlError, with the words that kubectl would have."""
        tries = 0
        while True:
            tries, is_new = tries + 1, self._process is None
            try:
                with self._answer(
                    method, path, body, {"Accept-Encoding": "gzip", **(headers or {})}, seconds
                ) as answer:
                    content = answer.read()
                content = gzip.decompress(content) if answer.getheader("Content-Encoding") == "gzip" else content
            except TimeoutError:
                said = " ".join(self._drop().split())
                message = f"the cluster has not answered in {seconds:g} s"
                raise UnreachableError(f"{message} ({said})" if said else message) from None
            except (OSError, HTTPException) as error:
                self._process = None
                if is_new or tries > 1:
                    raise UnreachableError(f"the connection to the cluster broke off ({error})") from None
                continue
            if answer.status < 300:
                return content
            if (pause := answer.getheader("Retry-After", "")).isdecimal() and tries < _TRIES:
                time.sleep(int(pause))
                continue
            failure = self._failure(answer, content)
            if is_new or self._process or tries > 1:
                raise failure

    def lines(self, path: str, seconds: float) -> Iterator[bytes]:
        """Of an answer that goes on. Any trouble ends them."""
        with suppress(OSError, HTTPException, KubectlError), self._answer("GET", path, None, {}, seconds) as answer:
            yield from answer if answer.status == HTTPStatus.OK else ()

    @contextmanager
    def _answer(
        self, method: str, path: str, body: bytes | None, headers: Mapping[str, str], seconds: float
    ) -> Iterator[HTTPResponse]:
        with self._turn:
            self._process = process = self._process or _Process(self._flags)
        with closing(HTTPConnection("localhost")) as connection:
            connection.sock = process.connect(seconds)
            connection.request(method, self._prefix + path, body, {"Accept": "application/json, */*", **headers})
            with connection.getresponse() as answer:
                yield answer

    def _drop(self) -> str:
        """Returns what kubectl has complained of."""
        process, self._process = self._process, None
        return process.complaints() if process else ""

    def _failure(self, answer: HTTPResponse, content: bytes) -> KubectlError:
        """Where the login or the connection is at fault, a new kubectl is to read the kubeconfig again."""
        reason, said = answer.reason.replace(" ", ""), content.decode(errors="replace").strip()
        with suppress(ValueError, LookupError, TypeError):
            status = json.loads(said)
            said, reason = status["message"], status.get("reason") or "Failure"
        if answer.status == HTTPStatus.UNAUTHORIZED:
            self._process = None
            return KubectlError(f"You must be logged in to the server ({said})")
        if reason in ("InternalServerError", "BadGateway"):  # which the API server never gives
            return kubectl.failure(f"{self._drop()}Unable to connect to the server: {said}")
        # Some gateways answer an expired login so. Where rights are narrow it is routine, and not worth a kubectl each.
        process = self._process
        if answer.status == HTTPStatus.FORBIDDEN and process and time.monotonic() - process.began > _LOGIN_SECONDS:
            self._process = None
        return kubectl.failure(f"Error from server ({reason}): {said}")
