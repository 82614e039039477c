"""The ports that a stack needs on each host. A run chooses its own, so only Samba and a swarm have fixed ones."""

from collections.abc import Iterator

from ....node.provision.swarm_member import GOSSIP_PORT, MANAGEMENT_PORT
from ....node.provision.system import Json
from ...checks.findings import Finding, Place
from .network import ANY_PORT, Endpoint

_SMB = "tcp/445"
_MANAGEMENT = f"tcp/{MANAGEMENT_PORT}"
_SWARM = {
    _MANAGEMENT: "the swarm's managers",
    f"tcp/{GOSSIP_PORT}": "the swarm's gossip",
    f"udp/{GOSSIP_PORT}": "the swarm's gossip",
    "udp/4789": "the overlay network",
}


class Ports:
    def __init__(self, seen: Json, *, serves_share: bool, swarm: bool) -> None:
        self._holders: dict[str, str] | None = seen["holders"]
        engine = seen["docker"] or {}
        # An engine that may not be asked could be in a swarm too.
        self._in_swarm = engine.get("swarm", "inactive") != "inactive" or bool(engine.get("complaint"))
        self._swarm = swarm
        self._wanted = {_SMB: "the Samba share"} if serves_share else {}
        if swarm:
            # A host that has yet to join may be made a manager.
            manages = engine.get("manages") or not self._in_swarm
            self._wanted |= {port: purpose for port, purpose in _SWARM.items() if manages or port != _MANAGEMENT}

    def _is_taken(self, port: str) -> bool:
        """By another program than the one that should have it. Without root, its name is not told."""
        holder = (self._holders or {}).get(port)
        if holder is None:
            return False
        if port == _SMB:
            return holder not in ("smbd", "")
        return holder not in ("dockerd", "") if self._in_swarm else True

    def findings(self, place: Place) -> Iterator[Finding]:
        if self._wanted and self._holders is None:
            yield place.skipped("ports", "Its ports cannot be listed.", "Install ss (iproute2) there.")
            return
        taken = [port for port in self._wanted if self._is_taken(port)]
        for port in taken:
            holder, endpoint = (self._holders or {})[port] or "another program", Endpoint(port, self._wanted[port])
            other_way = "name another host as the volume's server" if port == _SMB else "use kind: hosts"
            remedy = f"End that program (`sudo ss -lntup` shows it), or {other_way}."
            yield place.problem("ports", f"{endpoint}, needed for {endpoint.purpose}, is taken by {holder}.", remedy)
        if self._wanted and not taken:
            yield place.ok("ports", "ports")

    def endpoints(self) -> list[Endpoint]:
        """In a swarm, Docker may take its ports at any moment, so they are left to it. Only root could open Samba's."""
        endpoints = [
            Endpoint(ANY_PORT, "to measure bandwidth", is_vital=False)
            if self._swarm
            else Endpoint(ANY_PORT, "training")
        ]
        for port, purpose in self._wanted.items():
            if port in (self._holders or {}):
                if port.startswith("tcp/") and not self._is_taken(port):
                    endpoints.append(Endpoint(port, purpose, is_served=True))
            elif port != _SMB and not self._in_swarm:
                endpoints.append(Endpoint(port, purpose))
        return endpoints
