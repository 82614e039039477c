"""Tries and times the network between hosts, for `trainup doctor`.

Listeners are threads of the program that serves the SSH connection, so they end with it at the latest. Each is bound to
one address. A caller shows a credential, which is made from a token that came over SSH, and is good once.
"""

from __future__ import annotations

import errno
import hmac
import os
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Callable

from ..launch.group.network import family_of
from ..protocol import Json

_NONCE, _CREDENTIAL = 16, 48
_ACCEPTED = b"\x06"
_TOTAL = struct.Struct("!Qd")
_LARGE = 1 << 18
_TIMEOUT = 3.0
_POLL = 0.1
_MOST_CALLERS = 64


def credential(token: str, nonce: bytes | None = None) -> bytes:
    nonce = os.urandom(_NONCE) if nonce is None else nonce
    return nonce + hmac.new(token.encode(), nonce, "sha256").digest()


def _receive(connection: socket.socket, size: int) -> bytes:
    deadline, data = time.monotonic() + _TIMEOUT, b""
    while len(data) < size:
        connection.settimeout(max(0.001, deadline - time.monotonic()))
        more = connection.recv(size - len(data))
        if not more:
            raise ConnectionResetError(errno.ECONNRESET, "the other end hung up")
        data += more
    connection.settimeout(_TIMEOUT)
    return data


class Listeners:
    def __init__(self, token: str, seconds: float) -> None:
        self._token, self._deadline = token, time.monotonic() + seconds
        self._used: set[bytes] = set()
        self._lock = threading.Lock()
        self._slots = threading.Semaphore(_MOST_CALLERS)
        self._threads: list[threading.Thread] = []

    def open(self, address: str, protocol: str, port: int) -> int:
        """Port 0 is any port."""
        if protocol == "tcp":
            server = socket.create_server((address, port), family=family_of(address), backlog=_MOST_CALLERS)
        else:
            server = socket.socket(family_of(address), socket.SOCK_DGRAM)
            server.bind((address, port))
        port = int(server.getsockname()[1])
        server.settimeout(_POLL)
        step = self._accept if protocol == "tcp" else self._echo
        self._threads.append(threading.Thread(target=self._serve, args=(server, step), daemon=True))
        self._threads[-1].start()
        return port

    def close(self) -> None:
        self._deadline = 0
        for thread in self._threads:
            thread.join()

    def _serve(self, server: socket.socket, step: Callable[[socket.socket], None]) -> None:
        with server:
            while time.monotonic() < self._deadline:
                with suppress(OSError):
                    step(server)

    def _admits(self, shown: bytes) -> bool:
        with self._lock:
            if shown in self._used or not hmac.compare_digest(shown, credential(self._token, shown[:_NONCE])):
                return False
            self._used.add(shown)
            return True

    def _echo(self, server: socket.socket) -> None:
        shown, caller = server.recvfrom(_CREDENTIAL)
        if self._admits(shown):
            server.sendto(_ACCEPTED, caller)

    def _accept(self, server: socket.socket) -> None:
        connection, _ = server.accept()
        if self._slots.acquire(blocking=False):
            threading.Thread(target=self._count, args=(connection,), daemon=True).start()
        else:
            connection.close()

    def _count(self, connection: socket.socket) -> None:
        """Tell the caller how many bytes came, and in what time."""
        with connection, suppress(OSError):
            if self._admits(_receive(connection, _CREDENTIAL)):
                connection.sendall(_ACCEPTED)
                began, total, buffer = time.monotonic(), 0, bytearray(_LARGE)
                for size in iter(lambda: connection.recv_into(buffer), 0):
                    total += size
                    if time.monotonic() > self._deadline:
                        break
                connection.sendall(_TOTAL.pack(total, time.monotonic() - began))
        self._slots.release()


_listening: list[Listeners] = []


def listen(message: Json) -> Json:
    """For each wanted port, such as `tcp/0`, the one that was opened. One that cannot be had is left out."""
    listeners, opened = Listeners(message["secrets"]["token"], message["seconds"]), {}
    _listening.append(listeners)
    for wanted in message["ports"]:
        protocol, _, port = wanted.partition("/")
        with suppress(OSError):
            opened[wanted] = listeners.open(message["address"], protocol, int(port))
    return {"ports": opened}


def stop_listening(message: Json) -> None:
    while _listening:
        _listening.pop().close()


def _reason(error: OSError) -> str:
    return "no answer" if isinstance(error, socket.timeout) else (error.strerror or str(error)).lower()


def _send_datagrams(call: Json, token: str) -> Json:
    reason = ""
    with socket.socket(family_of(call["address"]), socket.SOCK_DGRAM) as connection:
        connection.settimeout(_TIMEOUT / 3)
        for _ in range(3):
            try:
                connection.connect((call["address"], call["port"]))
                connection.send(credential(token))
                connection.recv(1)
                return {}
            except OSError as error:
                reason = _reason(error)
    return {"failed": "connect", "reason": reason}


def _call(call: Json, seconds: float) -> Json:
    """With no token, the port is another program's, and is told nothing."""
    token = call.get("secrets", {}).get("token")
    if call["protocol"] == "udp":
        return _send_datagrams(call, token)
    stage = "connect"
    try:
        with socket.create_connection((call["address"], call["port"]), _TIMEOUT) as connection:
            if token is None:
                return {}
            stage = "small"
            connection.sendall(credential(token))
            _receive(connection, len(_ACCEPTED))
            stage, block, until = "large", bytes(_LARGE), time.monotonic() + seconds
            connection.sendall(block)
            while time.monotonic() < until:
                connection.sendall(block)
            connection.shutdown(socket.SHUT_WR)
            total, took = _TOTAL.unpack(_receive(connection, _TOTAL.size))
            return {"bitsPerSecond": round(8 * total / max(took, 1e-6))}
    except OSError as error:
        return {"failed": stage, "reason": _reason(error)}


def dial(message: Json) -> Json:
    """Make all calls at once. Each sends for `seconds`, and at least one large message."""
    with ThreadPoolExecutor(_MOST_CALLERS) as pool:
        return {"results": list(pool.map(lambda call: _call(call, message["seconds"]), message["calls"]))}
