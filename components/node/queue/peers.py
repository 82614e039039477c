"""How the waiters on a stack's hosts ask each other: one signed question and its answer on each connection."""

from __future__ import annotations

import os
import select
import socket
import time
from contextlib import closing, suppress
from typing import Callable

from .. import system
from ..errors import LaunchError
from ..launch.group import network
from ..launch.group.listener import Listener
from ..launch.group.wire import Link
from ..protocol import Json, LaunchRequest
from . import entries
from .entries import Peer

_ANSWERS_WITHIN = 5


def contact(root: str) -> Json:
    """The `ports` and the `token` of the stack's waiter on this host. They last, since other hosts note them."""
    system.make_folders(entries.folder(root), 0o700)
    with system.locked(entries.folder(root)):
        if not (found := system.load(file := entries.folder(root) / "contact.json")):
            system.store(file, found := {"ports": network.launcher_ports(), "token": os.urandom(32).hex()})
    return {"ports": found["ports"], "token": found["token"]}


def ask(peer: Peer, question: Json) -> Json | None:
    """None if it does not answer."""
    for port in peer.ports:
        with suppress(OSError):
            connection = socket.create_connection((network.resolve(peer.address)[1], port), timeout=2)
            with closing(Link(connection, peer.token, "node", now := time.monotonic())) as link:
                while not link.problem and time.monotonic() < now + _ANSWERS_WITHIN:
                    select.select([connection], [], [], 0.5)
                    for answer in link.receive(now):
                        return answer
                    link.tell({**question, "rank": 0}, now)
    return None


class Server:
    """It listens only while a run of several hosts is queued."""

    def __init__(self, root: str, answer: Callable[[Json], Json]) -> None:
        self._root, self._answer = root, answer
        self._listener: Listener | None = None

    def serve(self, address: str, seconds: float) -> None:
        if not address and self._listener:
            self._listener.close()
            self._listener = None
        if address and not self._listener:
            own = contact(self._root)
            (port, *spares), token = own["ports"], own["token"]
            with suppress(LaunchError, OSError):  # a host that has just booted may not have its address yet
                self._listener = Listener(LaunchRequest("", leader=address, port=port, spare_ports=spares, token=token))
        select.select(self._listener.descriptors() if self._listener else [], [], [], seconds)
        for link, question in self._listener.arrivals(time.monotonic()) if self._listener else ():
            with closing(link):
                link.tell(self._answer(question), time.monotonic())
