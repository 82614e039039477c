"""What the hosts must know of each other for a run that waits in their queues."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...machines.fleet import Fleet
from ...machines.reach import Remote, ask, ask_all
from ...node.protocol import Json, LaunchRequest, to_json
from ...runs.run import Run


@dataclass(frozen=True)
class Errand:
    """What a host has to do when the run's turn has come, before its nodes start."""

    host: Remote
    name: str
    verb: str
    message: Json = field(default_factory=dict)
    undo: str = ""
    """The verb for when the run does not start after all."""


class Queues:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._contacts: dict[str, Json] = {}
        self._told: set[str] = set()
        volume = fleet.output_volume
        self._board = {"mount": volume.mount, "board": f"{volume.mount}/outputs/{fleet.stack}/.ended"} if volume else {}

    def terms(self, hosts: Sequence[Remote], errands: Sequence[Errand], request: LaunchRequest) -> dict[str, Json]:
        """For each of the run's hosts. The errands are left with theirs."""
        parties = [*((host, "") for host in hosts), *((each.host, each.name) for each in errands)]
        if len(parties) == 1:
            return {hosts[0].name: {"board": self._board.get("board", "")}}
        new = {host for host, _ in parties if host.name not in self._contacts}
        self._contacts |= ask_all(new, lambda host: host.call("queueing.contact"))
        for each in errands:
            queue = {"errand": each.name, "verb": each.verb, "undo": each.undo, "address": each.host.address}
            about = {**each.message, "queue": queue, "request": to_json(request)}
            ask(each.host, "queueing.add_errand", **about)
        peers = [
            {"name": h.name, "address": h.address, "errand": errand, **self._contacts[h.name]} for h, errand in parties
        ]
        return {
            host.name: {
                "board": self._board.get("board", ""),
                "address": host.address,
                "peers": [peer for peer in peers[: len(hosts) if rank else None] if peer is not peers[rank]],
            }
            for rank, host in enumerate(hosts)
        }

    def ask_for_word(self, run: Run, hosts: Sequence[Remote], hosts_of: Mapping[str, Sequence[str]]) -> None:
        """Have the first host of each run that this one waits for say on the board how it has ended."""
        by_host: dict[str, list[object]] = {}
        for earlier in (each for need in run.needs for each in need.runs if self._board and not each.outcome):
            first = list(hosts_of[earlier.job][:1])
            if first != [host.name for host in hosts] and earlier.launch_id not in self._told:
                self._told.add(earlier.launch_id)
                for name in filter(self._fleet.hosts.__contains__, first):
                    by_host.setdefault(name, []).append([earlier.job, earlier.execution, earlier.launch_id])
        for name, executions in by_host.items():
            ask(self._fleet.hosts[name], "queueing.tell", **self._board, executions=executions)
