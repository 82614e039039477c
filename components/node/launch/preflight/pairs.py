"""Which nodes probe each other, and what their troubles mean."""

from __future__ import annotations

import random
from typing import Iterator, Mapping

from ...protocol import Json, LaunchRequest
from . import interface
from .findings import finding, listing
from .participant import STORE

ALL_PAIRS_UP_TO = 16
_SAMPLED_DISTANCES = 4
_OPEN_PORTS = "Allow all TCP ports between the nodes, both ways: ranks connect on random ones."
_REMEDIES = {
    "unreachable": _OPEN_PORTS,
    "one-way": "Check both hosts' firewalls and routes, rp_filter, and the switch between them.",
    "large": "Lower the MTU of the hosts' interfaces or of the overlay network to what the path carries. "
    "`ping -M do -s 1472 ADDRESS` tries 1500.",
    "stranger": "Remove the forwarding rule or proxy that takes that port, and see that no two nodes share an address.",
    "unsure": "If the run hangs, check the network and the load of those hosts.",
    "forced": interface.REMEDY,
}


def choose(nodes: int, seed: str) -> list[list[int]]:
    """Each node's peers. A pair is probed from both ends. A sample holds the ring, which collectives use most."""
    distances = list(range(1, nodes))
    if nodes > ALL_PAIRS_UP_TO:
        distances = [1, *random.Random(seed).sample(range(2, nodes // 2), _SAMPLED_DISTANCES - 1)]
    return [sorted({(rank + way * each) % nodes for each in distances for way in (1, -1)}) for rank in range(nodes)]


def judge(request: LaunchRequest, reports: Mapping[int, Json], store: tuple[str, int]) -> list[Json]:
    """One finding for each kind of trouble: the first pair in full, and the others by name."""
    by_kind: dict[str, list[tuple[str, str]]] = {}
    for kind, pair, text in _troubles(reports, store):
        by_kind.setdefault(kind, []).append((pair, text))
    found = []
    for kind, ((first, text), *rest) in by_kind.items():
        others = listing(pair for pair, _ in rest if pair != first)
        text += f" Likewise {others}." if others else ""
        is_fatal = interface.matters(request) if kind == "forced" else kind != "unsure"
        found.append(finding(kind, text, _REMEDIES[kind], is_fatal))
    return found


def _troubles(reports: Mapping[int, Json], store: tuple[str, int]) -> Iterator[tuple[str, str, str]]:
    for rank, report in sorted(reports.items()):
        for target, trouble in sorted(report["troubles"].items()):
            if target == STORE and "0" in report["troubles"]:
                continue
            peer = 0 if target == STORE else int(target)
            ours, theirs = report["facts"], reports[peer]["facts"]
            source, goal, kind, detail = ours["host"], theirs["host"], trouble["kind"], trouble["detail"]
            place = f"{theirs['address']} port {theirs['port']}"
            if target == STORE:
                place = f"{store[0]} port {store[1]}, the rendezvous port"
            is_mutual = kind == reports[peer]["troubles"].get(str(rank), {}).get("kind") == "unreachable"
            arrives, returns = rank in reports[peer]["knocked"], peer in report["knocked"]
            if kind == "unreachable" and theirs["forcedBy"] and target != STORE:
                kind = "forced"
                text = f"{theirs['forcedBy']} makes {goal} listen at {theirs['address']}, which {source} cannot reach."
            elif is_mutual and arrives != returns:
                if arrives:
                    continue
                kind = "one-way"
                text = f"Packets from {source} to {goal} ({theirs['address']}) are lost, while the other way works."
            elif kind == "large":
                text = f"Small messages get from {source} to {goal} ({theirs['address']}), but large ones are lost."
            elif kind == "unreachable":
                text = f"{source} cannot connect to {goal} at {place}: {detail}. A firewall or a route is in the way."
            elif kind == "stranger":
                text = f"{source} called {goal} at {place}, but {detail}."
            else:
                text = f"The path from {source} to {goal} at {place} could not be checked: {detail}."
            yield kind, f"from {source} to {goal}", text
