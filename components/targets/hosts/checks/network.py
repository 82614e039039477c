"""Which ports the hosts need, who reaches whom on them, and how fast."""

import secrets
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ....machines.reach import Remote, on_each
from ....node.errors import listing
from ....node.protocol import Json
from ....node.provision.swarm_member import GOSSIP_PORT, MANAGEMENT_PORT
from ...checks.findings import EVERY_PAIR_UP_TO, Finding, Place, rate

_SMB = "tcp/445"
_MANAGEMENT = f"tcp/{MANAGEMENT_PORT}"
_SWARM = {
    _MANAGEMENT: "the swarm's managers",
    f"tcp/{GOSSIP_PORT}": "the swarm's gossip",
    f"udp/{GOSSIP_PORT}": "the swarm's gossip",
    "udp/4789": "the overlay network",
}
ANY_PORT = "tcp/0"
_SEND_SECONDS = 0.3
_LISTEN_SECONDS = 120
_ANSWER_SECONDS = 20
_SLOW = 0.2


@dataclass(frozen=True)
class Endpoint:
    """A port on which a host must be reached by the others."""

    port: str
    """Such as `udp/4789`."""
    purpose: str
    is_served: bool = False
    """A program has it already, so it is only connected to."""
    is_vital: bool = True

    def __str__(self) -> str:
        return "a random TCP port" if self.port == ANY_PORT else self.port.upper().replace("/", " ")


class Ports:
    """Those that a stack needs on one host. A run chooses its own, so only Samba and a swarm have fixed ones."""

    def __init__(self, seen: Json, *, serves_share: bool, swarm: bool) -> None:
        self._owners: dict[str, str] | None = seen["portOwners"]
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
        owner = (self._owners or {}).get(port)
        if owner is None:
            return False
        if port == _SMB:
            return owner not in ("smbd", "")
        return owner not in ("dockerd", "") if self._in_swarm else True

    def findings(self, place: Place) -> Iterator[Finding]:
        if self._wanted and self._owners is None:
            yield place.skipped("ports", "Its ports cannot be listed.", "Install ss (iproute2) there.")
            return
        taken = [port for port in self._wanted if self._is_taken(port)]
        for port in taken:
            owner, endpoint = (self._owners or {})[port] or "another program", Endpoint(port, self._wanted[port])
            other_way = "name another host as the volume's server" if port == _SMB else "use kind: hosts"
            remedy = f"End that program (`sudo ss -lntup` shows it), or {other_way}."
            yield place.problem("ports", f"{endpoint}, needed for {endpoint.purpose}, is taken by {owner}.", remedy)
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
            if port in (self._owners or {}):
                if port.startswith("tcp/") and not self._is_taken(port):
                    endpoints.append(Endpoint(port, purpose, is_served=True))
            elif port != _SMB and not self._in_swarm:
                endpoints.append(Endpoint(port, purpose))
        return endpoints


def rounds(hosts: Sequence[str]) -> list[dict[str, str]]:
    """Each maps senders to receivers, so that every host sends one stream and receives one."""
    count = len(hosts)
    steps = range(1, count) if count <= EVERY_PAIR_UP_TO else (1, count // 3, count // 2, count - 1)
    return [{name: hosts[(index + step) % count] for index, name in enumerate(hosts)} for step in steps]


class Network:
    """A host that stops answering is noted in `lost`, and asked no more."""

    def __init__(self, hosts: Mapping[str, Remote], endpoints: Mapping[str, Sequence[Endpoint]]) -> None:
        self._hosts, self._endpoints = hosts, endpoints
        self._rounds = rounds(list(hosts))
        self._tokens = {name: secrets.token_hex(16) for name in hosts}
        self._opened: dict[str, dict[str, int]] = {}
        self._results: dict[tuple[str, str, Endpoint], Json] = {}
        self.lost: dict[str, str] = {}
        self.bandwidth: dict[str, dict[str, int | None]] = {}

    def try_out(self, *, measure: bool) -> None:
        opening = {
            name: {
                "address": host.address,
                "ports": [endpoint.port for endpoint in self._endpoints[name] if not endpoint.is_served],
                "seconds": _LISTEN_SECONDS,
                "secrets": {"token": self._tokens[name]},
            }
            for name, host in self._hosts.items()
        }
        try:
            self._opened = {name: answer["ports"] for name, answer in self._ask("links.listen", opening).items()}
            self._connect()
            for pairs in self._rounds if measure else ():
                self._measure(pairs)
        finally:
            self._ask("links.stop_listening", {name: {} for name in self._hosts})

    def _ask(self, verb: str, fields: Mapping[str, Json]) -> dict[str, Json]:
        hosts = (self._hosts[name] for name in fields if name not in self.lost)
        answers = on_each(hosts, lambda host: host.call(verb, _ANSWER_SECONDS, **fields[host.name]))
        self.lost |= {name: each.message for name, each in answers.items() if not isinstance(each, dict)}
        return {name: each for name, each in answers.items() if isinstance(each, dict)}

    def _call(self, receiver: str, endpoint: Endpoint) -> Json:
        protocol, _, port = endpoint.port.partition("/")
        call = {"address": self._hosts[receiver].address, "protocol": protocol}
        if endpoint.is_served:
            return {**call, "port": int(port)}
        return {**call, "port": self._opened[receiver][endpoint.port], "secrets": {"token": self._tokens[receiver]}}

    def _connect(self) -> None:
        tries: dict[str, list[tuple[str, Endpoint]]] = {name: [] for name in self._hosts}
        for sender, receiver in (pair for pairs in self._rounds for pair in pairs.items()):
            opened = self._opened.get(receiver, {})
            tries[sender] += [
                (receiver, each) for each in self._endpoints[receiver] if each.is_served or each.port in opened
            ]
        fields = {name: {"calls": [self._call(*each) for each in own], "seconds": 0} for name, own in tries.items()}
        for sender, answer in self._ask("links.dial", fields).items():
            for (receiver, endpoint), result in zip(tries[sender], answer["results"], strict=True):
                self._results[sender, receiver, endpoint] = result

    def _measure(self, pairs: Mapping[str, str]) -> None:
        fields = {}
        for sender, receiver in pairs.items():
            tried = {each: self._results.get((sender, receiver, each), {}) for each in self._endpoints[receiver]}
            if working := [endpoint for endpoint, result in tried.items() if "bitsPerSecond" in result]:
                fields[sender] = {"calls": [self._call(receiver, working[0])], "seconds": _SEND_SECONDS}
            elif any("failed" in result for endpoint, result in tried.items() if endpoint.is_vital):
                self.bandwidth.setdefault(sender, {})[receiver] = None
        for sender, answer in self._ask("links.dial", fields).items():
            self.bandwidth.setdefault(sender, {})[pairs[sender]] = answer["results"][0].get("bitsPerSecond")

    def findings(self) -> Iterator[Finding]:
        failures: dict[str, dict[tuple[Endpoint, str, str], list[str]]] = defaultdict(lambda: defaultdict(list))
        callers = defaultdict(set)
        for (sender, receiver, endpoint), result in self._results.items():
            callers[receiver].add(sender)
            if "failed" in result:
                failures[receiver][endpoint, result["failed"], result["reason"]].append(sender)
        for name, host in self._hosts.items():
            place = Place(name)
            if name in self.lost:
                yield place.unknown("network", self.lost[name], "Run this again when it answers.")
            elif ANY_PORT not in self._opened.get(name, {}):
                message = f"It cannot listen on {host.address}, where the other hosts would call it."
                yield place.problem("network", message, "Set trainingAddress to one of its own addresses.")
            else:
                yield from (_failure(host, *why, senders) for why, senders in failures[name].items())
                if callers[name] and not any(endpoint.is_vital for endpoint, _, _ in failures[name]):
                    interface = host.facts.addresses.get(host.address)
                    yield place.ok("network", f"reached at {host.address}" + (f" on {interface}" if interface else ""))
        yield from slow_links(self.bandwidth)


def _failure(host: Remote, endpoint: Endpoint, stage: str, reason: str, senders: Sequence[str]) -> Finding:
    place, who = Place(host.name), listing(senders)
    if stage == "large":
        message = f"Small messages from {who} reach it at {host.address}, but large ones do not ({reason})."
        return place.problem("network", message, "Give the interfaces and the switches between them the same MTU.")
    message = f"{who} cannot reach it at {host.address} on {endpoint} ({reason})."
    if not endpoint.is_vital:
        return place.skipped("network", f"{message} That serves only {endpoint.purpose}.")
    ports = "every TCP port" if endpoint.port == ANY_PORT else str(endpoint)
    remedy = f"Open {ports} between the hosts, for {endpoint.purpose}."
    remedy += " If that is the wrong network, set trainingAddress."
    return place.problem("network", message, remedy)


def slow_links(bandwidth: Mapping[str, Mapping[str, int | None]]) -> Iterator[Finding]:
    """Measured against the faster half, since one slow host of three slows most pairs."""
    measured = sorted(speed for row in bandwidth.values() for speed in row.values() if speed)
    usual = statistics.median_high(measured[len(measured) // 2 :] or [0])
    for sender, row in bandwidth.items():
        if slow := {receiver: speed for receiver, speed in row.items() if speed and speed < _SLOW * usual}:
            message = (
                f"It sends to {listing(slow)} at {rate(max(slow.values()))} Gbit/s or less, and other pairs reach "
                f"{rate(usual)}. A job is as slow as its slowest link."
            )
            yield Place(sender).warning("bandwidth", message, "Check the cables, the links' speed and trainingAddress.")
