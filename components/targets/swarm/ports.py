"""Names the ports that are blocked between the hosts of a swarm."""

import secrets
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, permutations

from ...machines.reach import Remote, ask_all
from ...node.errors import listing
from ...node.protocol import Json
from ...node.provision.swarm_member import GOSSIP_PORT
from ...node.provision.swarm_ports import ESP
from ...spec.problems import Problem, Refusal, refuse_any
from . import services

_DATA_PORT = 4789
_GOSSIP = "by which the hosts learn where containers are"
# Open ports answer at once. The long round keeps a host that is slow to begin from counting as blocked.
_ROUNDS = (3, 10)


@dataclass(frozen=True)
class Block:
    way: str
    """Such as UDP 4789."""
    purpose: str
    source: str
    destination: str
    address: str
    stops_training: bool = False


def blocked(hosts: Sequence[Remote], manager: Remote, *, encrypted: bool) -> list[Block]:
    """It changes nothing. UDP and ESP are tried between those hosts that have IPv4 and let us be root."""
    looks = services.look({manager, *hosts})
    hosts = [host for host in hosts if looks[host.name]["state"] == "active" and looks[host.name]["address"]]
    as_root = ask_all(hosts, lambda host: host.call("swarm_ports.may_listen"))
    addresses = {name: looks[name]["address"] for name, answer in as_root.items() if answer["yes"]}
    peers = {name: address for name, address in addresses.items() if ":" not in address}
    data = f"UDP {looks[manager.name].get('dataPort') or _DATA_PORT}"
    purposes = {data: "which carries the overlay's traffic", f"UDP {GOSSIP_PORT}": _GOSSIP}
    purposes |= {ESP: "which carries the encrypted traffic"} if encrypted else {}
    names, ways = list(peers), list(purposes)

    def packet(source: str, destination: str, way: str) -> Block:
        # Encrypted, the overlay's packets cross the network inside ESP.
        return Block(way, purposes[way], source, destination, peers[destination], way == data and not encrypted)

    calls = {host.name: dict(_calls(host.name, looks, [each.name for each in hosts])) for host in hosts}
    suspects = [packet(*pair, way) for pair in permutations(names, 2) for way in ways]
    suspects += [block for own in calls.values() for block in own]
    for seconds in _ROUNDS:
        if suspects:
            common, passed = {"ways": ways, "round": secrets.token_hex(8), "seconds": seconds}, set[Block]()
            for name, answer in _probe(hosts, peers, calls, common).items():
                passed.update(compress(calls[name], answer["connected"]))
                passed.update(packet(names[place], name, ways[way]) for place, way in answer["heard"])
            suspects = [block for block in suspects if block not in passed]
    return suspects


def _calls(name: str, looks: Mapping[str, Json], among: Sequence[str]) -> Iterator[tuple[Block, tuple[str, int]]]:
    """Each TCP port that the host must reach, with what it means if it does not."""
    for other in among:
        if other != name:
            address = looks[other]["address"]
            yield Block(f"TCP {GOSSIP_PORT}", _GOSSIP, name, other, address), (address, GOSSIP_PORT)
    for other, look in looks.items():
        if other != name and (endpoint := looks[name]["managers"].get(look.get("id"))):
            port, address = int(endpoint.rpartition(":")[2]), look["address"]
            yield Block(f"TCP {port}", "by which the managers direct the hosts", name, other, address), (address, port)


def _probe(
    hosts: Sequence[Remote], peers: Mapping[str, str], calls: Mapping[str, Mapping[Block, object]], common: Json
) -> dict[str, Json]:
    def probe(host: Remote) -> Json:
        place = {"peers": list(peers.values()), "own": list(peers).index(host.name)} if host.name in peers else {}
        return host.call("swarm_ports.probe", **{"peers": [], **common, **place}, calls=[*calls[host.name].values()])

    return ask_all(hosts, probe)


def problems(blocks: Iterable[Block]) -> list[Problem]:
    """One for each port."""
    by_way: dict[str, list[Block]] = {}
    for block in blocks:
        by_way.setdefault(block.way, []).append(block)
    return [_problem(same) for same in by_way.values()]


def _problem(blocks: Sequence[Block]) -> Problem:
    pairs = [f"from {each.source} to {each.destination} ({each.address})" for each in blocks]
    return Problem(
        "target.hosts",
        f"{blocks[0].way}, {blocks[0].purpose}, is blocked {listing(pairs, 6)}.",
        f"Allow {blocks[0].way} between all hosts, in their firewalls and in the network between them.",
    )


class Findings:
    """Those of one `up`, in which hosts that have been tried together are not tried again."""

    def __init__(self, manager: Remote, *, encrypted: bool) -> None:
        self._manager, self._encrypted = manager, encrypted
        self._turn = threading.Lock()
        self._tried: list[tuple[Collection[str], list[Block]]] = []
        self._told: set[Block] = set()

    def among(self, hosts: Sequence[Remote]) -> list[Block]:
        names = {host.name for host in hosts}
        if len(names) < 2:
            return []
        with self._turn:
            found = next((blocks for tried, blocks in self._tried if names.issubset(tried)), None)
            if found is None:
                try:
                    found = blocked(hosts, self._manager, encrypted=self._encrypted)
                except Refusal:
                    return []  # a host that cannot be asked says so at the next step that needs it
                self._tried.append((names, found))
        return [block for block in found if block.source in names]

    def before_a_run(self, hosts: Sequence[Remote], ours: Collection[str]) -> list[Problem]:
        """Refuse one that could never start, and return warnings. Other hosts than `ours` may have a data network."""
        blocks, names = self.among(hosts), {host.name for host in hosts if host.name in ours}
        fatal = (each for each in blocks if each.stops_training and {each.source, each.destination} <= names)
        refuse_any(problems(fatal))
        return self.news(blocks)

    def news(self, blocks: Iterable[Block]) -> list[Problem]:
        """Each block is a warning only once."""
        with self._turn:
            fresh = [block for block in blocks if block not in self._told]
            self._told.update(fresh)
        return problems(fresh)
