"""Node 0's port. A caller counts as a node once it has sent a status that is signed with the run's token."""

from __future__ import annotations

import errno
import ipaddress
import socket
from contextlib import suppress

from ...errors import LaunchError
from ...protocol import Json, LaunchRequest
from . import network
from .wire import Link

_INTRODUCES_ITSELF_WITHIN = 10
_SPARE_CONNECTIONS = 64
# Any path carries packets of this size, so the launchers can still talk about one that loses larger ones.
_SMALL_SEGMENT = 536


def _holder(address: str, port: int) -> str:
    with suppress(OSError), socket.create_connection((address, port), timeout=1) as connection:
        if (greeting := connection.recv(64)).startswith(b"SSH-"):
            return f": {network.who_answers(greeting)}"
    return ""


def _first_free(address: str, ports: list[int], family: socket.AddressFamily) -> socket.socket:
    for port in ports[:-1]:
        with suppress(OSError):
            return socket.create_server((address, port), family=family, backlog=1024)
    return socket.create_server((address, ports[-1]), family=family, backlog=1024)


def _listen(request: LaunchRequest) -> socket.socket:
    family, address = network.resolve(request.leader)
    is_name = not network.is_literal(request.leader)
    if is_name and request.leader != "localhost" and not request.is_alone and ipaddress.ip_address(address).is_loopback:
        raise LaunchError(
            f"On {request.host}, {request.leader} means {address}, which the other nodes cannot reach.",
            "Give the host's IP address instead of its name, or correct its /etc/hosts.",
        )
    try:
        listener = _first_free(address, request.ports, family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            problem = f"Port {request.port} is taken on {request.host}{_holder(address, request.port)}."
            raise LaunchError(problem, "Start the run again. `ss -ltnp` there shows who holds it.") from None
        if is_name:
            raise  # the name may still point to the pod that this one replaces
        raise LaunchError(
            f"{request.host} cannot listen on {address}, which is not one of its own addresses.",
            "Give the address of the interface by which the other nodes reach it.",
        ) from None
    listener.setblocking(False)
    with suppress(OSError):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, _SMALL_SEGMENT)
    return listener


class Listener:
    def __init__(self, request: LaunchRequest) -> None:
        self._request = request
        self._listener = _listen(request)
        self._callers: list[Link] = []
        self.address: str = self._listener.getsockname()[0]

    def descriptors(self) -> list[int]:
        return [self._listener.fileno(), *(link.socket.fileno() for link in self._callers)]

    def close(self) -> None:
        for link in self._callers:
            link.close()
        self._listener.close()

    def arrivals(self, now: float) -> list[tuple[Link, Json]]:
        """Each with its latest status."""
        self._accept(now)
        arrived = []
        for link in list(self._callers):
            statuses = link.receive(now)
            if statuses and statuses[-1]["rank"] in range(self._request.nodes):
                arrived.append((link, statuses[-1]))
            elif link.problem or now - link.heard > _INTRODUCES_ITSELF_WITHIN:
                link.close()
            else:
                continue
            self._callers.remove(link)
        return arrived

    def _accept(self, now: float) -> None:
        while True:
            try:
                self._callers.append(Link(self._listener.accept()[0], self._request.token, "leader", now))
            except OSError:
                return
            if len(self._callers) > self._request.nodes + _SPARE_CONNECTIONS:
                self._callers.pop(0).close()
