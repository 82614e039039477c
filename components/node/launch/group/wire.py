"""Messages between launchers: lines of JSON, each signed with the run's token. Nothing here blocks."""

from __future__ import annotations

import hmac
import json
import os
import socket

from ...protocol import Json
from . import network

_GREETING = b"trainup-launcher 1 "
_LONGEST = 4 << 20
_LONGEST_FROM_A_STRANGER = 256 << 10
HEARTBEAT = 0.5


class Link:
    """Each side opens with a nonce. Signatures cover both nonces and a count, so no message is valid twice."""

    def __init__(self, connection: socket.socket, token: str, side: str, now: float) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = connection
        self.heard = now
        self.problem = ""  # why the link is of no more use
        self._key = token.encode()
        self._side = side.encode()
        self._ours = _GREETING + self._side + b" " + os.urandom(16).hex().encode()
        self._theirs = b""
        self._incoming, self._outgoing = b"", self._ours + b"\n"
        self._sent = self._received = 0
        self._told: tuple[Json, float] = ({}, now)
        self._flush()

    def _signature(self, sender: bytes, receiver: bytes, count: int, body: bytes) -> bytes:
        return hmac.digest(self._key, b"\n".join([sender, receiver, b"%d" % count, body]), "sha256").hex().encode()

    def _flush(self) -> None:
        try:
            if self._outgoing:
                self._outgoing = self._outgoing[self.socket.send(self._outgoing) :]
        except BlockingIOError:
            pass
        except OSError:
            self._outgoing = b""  # reading will tell, after what the other side had still sent

    def tell(self, message: Json, now: float) -> None:
        """Send `message` if it is news, or else as a heartbeat when one is due."""
        last, when = self._told
        if self._theirs and (message != last or now - when >= HEARTBEAT):
            body = json.dumps(message).encode()
            self._outgoing += self._signature(self._ours, self._theirs, self._sent, body) + b" " + body + b"\n"
            self._sent += 1
            self._told = (json.loads(body), now)
        self._flush()

    def receive(self, now: float) -> list[Json]:
        messages: list[Json] = []
        while not self.problem:
            try:
                data = self.socket.recv(1 << 16)
            except BlockingIOError:
                break
            except OSError:
                data = b""
            if not data:
                self.problem = "it closed the connection" + ("" if self._received else " without accepting this run")
            *lines, self._incoming = (self._incoming + data).split(b"\n")
            for line in lines:
                messages += [] if self.problem else self._read(line)
            if len(self._incoming) > (_LONGEST if self._received else _LONGEST_FROM_A_STRANGER):
                self.problem = "it sent far too much"
        if messages:
            self.heard = now
        return messages

    def _read(self, line: bytes) -> list[Json]:
        if not self._theirs:
            if line.startswith(_GREETING) and not line.startswith(_GREETING + self._side):
                self._theirs = line
            else:
                self.problem = network.who_answers(line)
            return []
        signature, _, body = line.partition(b" ")
        if not hmac.compare_digest(signature, self._signature(self._theirs, self._ours, self._received, body)):
            self.problem = "it belongs to another run"
            return []
        self._received += 1
        return [json.loads(body)]

    def close(self) -> None:
        self.socket.close()
