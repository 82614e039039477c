"""A node's connection to the coordinator, and what was last wrong with it."""

from __future__ import annotations

import socket
import time

from ...protocol import Json, LaunchRequest
from . import network
from .wire import Link

_FIRST_INSTRUCTION_WITHIN = 5


class Client:
    def __init__(self, request: LaunchRequest) -> None:
        self.instruction: Json = {}  # the latest, until the next connection
        self.own_address = self.leader_address = ""
        self.problem = "no answer"
        self.turned_away_at = 0  # unlike a node 0 that takes the call and is slow to speak
        self._request = request
        self._link: Link | None = None

    @property
    def is_open(self) -> bool:
        return self._link is not None

    @property
    def current_instruction(self) -> Json:
        return self.instruction if self._link else {}

    def descriptors(self) -> list[int]:
        return [self._link.socket.fileno()] if self._link else []

    def dial(self, now: float) -> None:
        connection = socket.create_connection((network.resolve(self._request.leader)[1], self._request.port), timeout=2)
        self.own_address, self.leader_address = connection.getsockname()[0], connection.getpeername()[0]
        self._link, self.instruction = Link(connection, self._request.token, "node", now), {}

    def note_failure(self, error: OSError) -> None:
        self.problem, self.turned_away_at = error.strerror or str(error), int(time.time())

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
            self.problem = self._link.problem or f"it has been silent for {self.silent_for(now):.0f} s"
            self.turned_away_at = int(time.time()) if self._link.problem else 0
            self.close()

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._link = None
