"""How much room each host has for another run."""

from collections.abc import Mapping, Sequence

from ...machines.reach import Remote, on_each
from ...runs.status import RunStatus
from . import records
from .placement import HostCapacity, gpus_taken
from .staging import Launch


def look(
    hosts: Mapping[str, Remote], statuses: Mapping[str, RunStatus], placed: Sequence[Launch]
) -> dict[str, HostCapacity]:
    """Runs that this `up` has placed count from then on, though they may start minutes later."""
    free = on_each((host for host in hosts.values() if host.facts.gpus), lambda host: host.call("free-gpus"))
    begun = {records.ticket_of(status) for status in statuses.values() if status.native}
    rooms = {}
    for name, host in hosts.items():
        gpus, answer = len(host.facts.gpus), free.get(name)
        coming = [each.step.run.job for each in placed if host in each.hosts and each.ticket not in begun]
        going = [each for each in statuses.values() if not each.ended and name in records.placed_on(each)]
        unclaimed = len(answer["uuids"]) if isinstance(answer, dict) else 0
        promised = sum(gpus_taken(job, gpus) for job in coming)
        rooms[name] = HostCapacity(gpus, max(0, unclaimed - promised), len(coming) + len(going))
    return rooms
