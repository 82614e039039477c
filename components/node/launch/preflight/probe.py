"""Whether one machine reaches another: a connection, a small message and a large one, under a shared key."""

from __future__ import annotations

import errno
import hmac
import os
import selectors
import socket
import struct
import threading
import time
from contextlib import suppress
from typing import Callable

from ...protocol import Json
from ..group import network

LARGE = 96 << 10  # more than any link's MTU
PATIENCE = (1, 2, 5)  # of each try, in seconds without progress
_LONGEST_PAUSE = 2
_MOST_CALLERS = 64
_ASKS_WITHIN = 10
_SIGNATURE = 32
_QUESTION = struct.Struct("!16sQ")  # a nonce, and how many bytes follow
_KNOCK = struct.Struct("!I")
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_UNREACHABLE = (errno.ECONNREFUSED, errno.EHOSTUNREACH, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EACCES, errno.EPERM)


def in_background(work: Callable[[], object]) -> threading.Thread | None:
    """None where no thread is to be had."""
    thread = threading.Thread(target=work, daemon=True)
    with suppress(RuntimeError):
        thread.start()
        return thread
    return None


def _sign(key: bytes, purpose: bytes, body: bytes) -> bytes:
    return hmac.digest(key, purpose + body, "sha256")


class Listener:
    """Says nothing to a caller without the key. Once closed, it has left no socket behind, not even in TIME_WAIT."""

    def __init__(self, key: bytes, address: str, port: int = 0) -> None:
        self.knocked: list[int] = []  # who has sent a datagram
        self._key = key
        self._callers: set[socket.socket] = set()
        self._is_closing = False
        self._tcp = socket.create_server((address, port), family=network.family_of(address), backlog=_MOST_CALLERS)
        self._tcp.setblocking(False)
        self.port: int = self._tcp.getsockname()[1]
        self._udp = socket.socket(network.family_of(address), socket.SOCK_DGRAM)
        self._udp.setblocking(False)
        with suppress(OSError):
            self._udp.bind((address, self.port))
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._thread = in_background(self._serve)

    def _serve(self) -> None:
        with selectors.DefaultSelector() as waiting:
            for each in (self._tcp, self._udp, self._wake_reader):
                waiting.register(each, selectors.EVENT_READ)
            while not self._is_closing:
                waiting.select()
                with suppress(OSError):
                    self._hear(self._udp.recv(256))
                with suppress(OSError):
                    self._admit(self._tcp.accept()[0])

    def _hear(self, datagram: bytes) -> None:
        body, signature = datagram[: _KNOCK.size], datagram[_KNOCK.size :]
        if hmac.compare_digest(signature, _sign(self._key, b"knock", body)):
            self.knocked = sorted({*self.knocked, *_KNOCK.unpack(body)})

    def _admit(self, caller: socket.socket) -> None:
        caller.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        self._callers.add(caller)
        if len(self._callers) > _MOST_CALLERS or not in_background(lambda: self._answer(caller)):
            self._callers.discard(caller)
            caller.close()

    def _answer(self, caller: socket.socket) -> None:
        with caller, suppress(OSError):
            caller.settimeout(_ASKS_WITHIN)
            caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            message = _receive(caller, _QUESTION.size + _SIGNATURE)
            question, signature = message[: _QUESTION.size], message[_QUESTION.size :]
            if hmac.compare_digest(signature, _sign(self._key, b"question", question)):
                caller.sendall(_sign(self._key, b"answer", question))
                left = _QUESTION.unpack(question)[1]
                while data := caller.recv(1 << 20):
                    left -= len(data)
                    caller.sendall(b"." if left > 0 else b"!")  # a slow link is not a dead one
        self._callers.discard(caller)

    def close(self) -> None:
        self._is_closing = True
        self._wake_writer.close()
        if self._thread:
            self._thread.join()
        for each in (self._tcp, self._udp, self._wake_reader):
            each.close()
        for caller in list(self._callers):
            with suppress(OSError):
                caller.shutdown(socket.SHUT_RD)


def _receive(connection: socket.socket, size: int) -> bytes:
    """Fewer bytes only if the other side stops."""
    data = b""
    with suppress(OSError):
        while len(data) < size and (more := connection.recv(size - len(data))):
            data += more
    return data


def _try(key: bytes, address: str, port: int, size: int, patience: float) -> tuple[str, str] | None:
    try:
        connection = socket.create_connection((address, port), patience)
    except OSError as error:
        is_the_path = isinstance(error, socket.timeout) or error.errno in (*_UNREACHABLE, errno.ETIMEDOUT)
        return "unreachable" if is_the_path else "unsure", error.strerror or "no answer"
    with connection:
        try:
            question = _QUESTION.pack(os.urandom(16), size)
            connection.sendall(question + _sign(key, b"question", question))
            answer = _receive(connection, _SIGNATURE)
            if not answer:
                return "unsure", "it connects, but gets no answer"
            if not hmac.compare_digest(answer, _sign(key, b"answer", question)):
                return "stranger", network.who_answers(answer)
            rest = memoryview(os.urandom(size))
            while rest:
                rest = rest[connection.send(rest) :]
            while size and not (receipts := connection.recv(1 << 16)).endswith(b"!"):
                if not receipts:
                    return "unsure", "the connection was closed"
        except socket.timeout:
            return "large", "no answer"
        except OSError as error:
            return "unsure", error.strerror or str(error)
    return None


def reach(key: bytes, address: str, port: int, caller: int, size: int = LARGE) -> Json | None:
    """None if any try gets through. Else the `kind` of trouble: unreachable, stranger, large or unsure.

    After each failure it knocks with a datagram, which needs no way back. That shows which way packets are lost.
    """
    troubles = []
    for patience in PATIENCE:
        began = time.monotonic()
        trouble = _try(key, address, port, size, patience)
        if trouble is None:
            return None
        troubles.append(trouble)
        with suppress(OSError), socket.socket(network.family_of(address), socket.SOCK_DGRAM) as udp:
            udp.sendto(_KNOCK.pack(caller) + _sign(key, b"knock", _KNOCK.pack(caller)), (address, port))
        time.sleep(max(0, began + min(patience, _LONGEST_PAUSE) - time.monotonic()))
    kind, detail = troubles[-1]
    # The first try is short, so a busy peer may spoil it in another way.
    return {"kind": kind if troubles[-2][0] == kind else "unsure", "detail": detail}
