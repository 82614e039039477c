"""What each host has free for another run."""

from collections.abc import Mapping, Sequence

from ...machines.reach import Remote, on_each
from ...runs.status import RunStatus
from .placement import HostCapacity, gpus_taken
from .staging import Launch


def look(
    hosts: Mapping[str, Remote], statuses: Mapping[str, RunStatus], placed: Sequence[Launch]
) -> dict[str, HostCapacity]:
    """Runs that this `up` has placed count from then on, though they may start minutes later."""
    free = on_each((host for host in hosts.values() if host.facts.gpus), lambda host: host.call("free-gpus"))
    begun = {status.notes.launch_id for status in statuses.values() if status.notes.launch_id}
    capacities = {}
    for name, host in hosts.items():
        gpus, answer = len(host.facts.gpus), free.get(name)
        coming = [each.step.run.job for each in placed if host in each.hosts and each.id not in begun]
        going = [each for each in statuses.values() if not each.ended and name in each.notes.hosts]
        unclaimed = len(answer["uuids"]) if isinstance(answer, dict) else 0
        promised = sum(gpus_taken(job, gpus) for job in coming)
        capacities[name] = HostCapacity(gpus, max(0, unclaimed - promised), len(coming) + len(going))
    return capacities
