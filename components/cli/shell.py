"""`trainup shell`."""

from collections.abc import Sequence

from ..spec.problems import nearest, refusal
from ..targets.hosts import records, shell
from ..targets.hosts.observe import HostsObserver
from .stacks import Observed


def enter(observed: Observed, job: str, node: str | None, command: Sequence[str]) -> int:
    settings, observer = observed.stack.settings, observed.observer
    if not isinstance(observer, HostsObserver):
        raise refusal("", f"There is no shell on the {settings.kind} target.", "It needs kind: hosts or swarm.")
    status = observed.started([job])[job]
    if status.ended or not status.native:
        remedy = "With hold: true a job keeps its nodes open."
        raise refusal("", f"{job} is not running: its state is {status.state}.", remedy)
    names = hosts_by_name(records.placed_on(status))
    host = observer.fleet.hosts.get(names.get(node or "0", ""))
    if host is None:
        raise refusal("", f"{job} has no node {node or 0} on a host in use.", nearest(node or "0", names, "nodes"))
    return shell.enter(host, status, command, in_container=settings.target.runtime == "docker")


def hosts_by_name(placed: Sequence[str]) -> dict[str, str]:
    """Hosts are often named from node-1 on, while ranks count from 0, so a host's own name comes before `node-RANK`."""
    by_rank = {str(rank): host for rank, host in enumerate(placed)}
    return {f"node-{rank}": host for rank, host in by_rank.items()} | {host: host for host in placed} | by_rank
