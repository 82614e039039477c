"""`trainup shell`."""

from collections.abc import Sequence

from ..spec.problems import nearest, refusal
from .stacks import Observed


def enter(observed: Observed, job: str, node: str | None, command: Sequence[str]) -> int:
    job = observed.one(job)
    status = observed.started([job])[job]
    if status.ended or status.is_waiting or not status.execution:
        remedy = "With hold: true a job keeps its nodes open."
        raise refusal("", f"{job} is not running: its state is {status.state}.", remedy)
    ranks = ranks_by_name(status.nodes, status.notes.hosts)
    if (node or "0") not in ranks:
        raise refusal("", f"{job} has no node {node}.", nearest(node or "0", ranks, "nodes"))
    return observed.backend.exec(status, ranks[node or "0"], command)


def ranks_by_name(nodes: int, hosts: Sequence[str]) -> dict[str, int]:
    """Hosts are often named from node-1 on, while ranks count from 0, so a host's own name comes before `node-RANK`."""
    by_host = {host: rank for rank, host in enumerate(hosts)}
    return {f"node-{rank}": rank for rank in range(nodes)} | by_host | {str(rank): rank for rank in range(nodes)}
