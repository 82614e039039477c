"""The connections between launchers: lines of JSON, each signed with the run's token. Only dialling blocks."""

from __future__ import annotations

import hmac
import itertools
import json
import os
import socket
import time

from ...protocol import Json, LaunchRequest
from . import network

_GREETING = b"trainup-launcher 1 "
_LONGEST = 4 << 20
_LONGEST_FROM_A_STRANGER = 256 << 10
HEARTBEAT = 0.5
_FIRST_INSTRUCTION_WITHIN = 5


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


class Client:
    def __init__(self, request: LaunchRequest) -> None:
        self.instruction: Json = {}  # the latest, until the next connection
        self.own_address = self.leader_address = ""
        self.problem = "no answer"
        self.turned_away_at = 0  # unlike a node 0 that takes the call and is slow to speak
        self._request = request
        self._link: Link | None = None
        self._ports = itertools.cycle(request.ports)
        self._port = request.port

    @property
    def is_open(self) -> bool:
        return self._link is not None

    @property
    def current_instruction(self) -> Json:
        return self.instruction if self._link else {}

    def descriptors(self) -> list[int]:
        return [self._link.socket.fileno()] if self._link else []

    def dial(self, now: float, tries_spares: bool) -> None:
        self._port = next(self._ports) if tries_spares else self._request.port
        connection = socket.create_connection((network.resolve(self._request.leader)[1], self._port), timeout=2)
        self.own_address, self.leader_address = connection.getsockname()[0], connection.getpeername()[0]
        self._link, self.instruction = Link(connection, self._request.token, "node", now), {}

    def note_failure(self, error: OSError) -> None:
        self._note(error.strerror or str(error), int(time.time()))

    def _note(self, problem: str, turned_away_at: int) -> None:
        """Node 0 is seldom on a spare port, so what happens there says little."""
        self.turned_away_at = turned_away_at
        if self._port == self._request.port or (self._link and self.instruction):
            self.problem = problem

    def tell(self, status: Json, now: float) -> None:
        if self._link:
            self._link.tell(status, now)

    def receive(self, now: float) -> list[Json]:
        instructions = self._link.receive(now) if self._link else []
        self.instruction = instructions[-1] if instructions else self.instruction
        return instructions

    def silent_for(self, now: float) -> float:
        return now - self._link.heard if self._link else 0

    def close_if_dead(self, now: float) -> None:
        patience = self._request.silence if self.instruction else min(self._request.silence, _FIRST_INSTRUCTION_WITHIN)
        if self._link and (self._link.problem or self.silent_for(now) > patience):
            problem = self._link.problem or f"it has been silent for {self.silent_for(now):.0f} s"
            self._note(problem, int(time.time()) if self._link.problem else 0)
            self.close()

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._link = None
