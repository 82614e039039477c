"""A node's connection to the coordinator, and what was last wrong with it."""

from __future__ import annotations

import socket
import time

from . import network
from .plan import Plan
from .records import Json
from .wire import Link

_FIRST_ORDER_WITHIN = 5


class Uplink:
    def __init__(self, plan: Plan) -> None:
        self.order: Json = {}  # the latest, until the next connection
        self.own_address = self.leader_address = ""
        self.problem = "no answer"
        self.turned_away_at = 0  # unlike a node 0 that takes the call and is slow to speak
        self._plan = plan
        self._link: Link | None = None

    @property
    def is_open(self) -> bool:
        return self._link is not None

    @property
    def standing_order(self) -> Json:
        return self.order if self._link else {}

    def descriptors(self) -> list[int]:
        return [self._link.socket.fileno()] if self._link else []

    def dial(self, now: float) -> None:
        connection = socket.create_connection((network.resolve(self._plan.leader)[1], self._plan.port), timeout=2)
        self.own_address, self.leader_address = connection.getsockname()[0], connection.getpeername()[0]
        self._link, self.order = Link(connection, self._plan.token, "node", now), {}

    def note_failure(self, error: OSError) -> None:
        self.problem, self.turned_away_at = error.strerror or str(error), int(time.time())

    def tell(self, status: Json, now: float) -> None:
        if self._link:
            self._link.tell(status, now)

    def receive(self, now: float) -> list[Json]:
        orders = self._link.receive(now) if self._link else []
        self.order = orders[-1] if orders else self.order
        return orders

    def silent_for(self, now: float) -> float:
        return now - self._link.heard if self._link else 0

    def close_if_dead(self, now: float) -> None:
        patience = self._plan.silence if self.order else min(self._plan.silence, _FIRST_ORDER_WITHIN)
        if self._link and (self._link.problem or self.silent_for(now) > patience):
            self.problem = self._link.problem or f"it has been silent for {self.silent_for(now):.0f} s"
            self.turned_away_at = int(time.time()) if self._link.problem else 0
            self.close()

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._link = None
