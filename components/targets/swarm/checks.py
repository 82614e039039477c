"""The checks of a swarm: those of its hosts, and the ports between its members."""

from collections.abc import Iterator, Mapping
from functools import partial

from ...spec.problems import Refusal
from ..checks.findings import Finding, Place, from_problems
from ..hosts import checks
from ..hosts.backend import HostsBackend
from ..hosts.checks import Examined
from . import ports as swarm_ports


def _within_the_swarm(backend: HostsBackend, examined: Mapping[str, Examined]) -> Iterator[Finding]:
    """Docker has the members' UDP ports, so those take the swarm's own probe."""
    hosts, engines = backend.fleet.hosts, {name: each.seen["docker"] for name, each in examined.items()}
    members = [hosts[name] for name, engine in engines.items() if engine.get("swarm") == "active"]
    if len(members) < 2:
        return
    manager = max(members, key=lambda host: engines[host.name]["manages"])
    try:
        blocks = swarm_ports.blocked(members, manager, encrypted=backend.stack.settings.target.network.encrypted)
    except Refusal as refused:
        yield from from_problems(refused.problems, "unknown", hosts)
        return
    for name in examined:
        own = (block for block in blocks if block.destination == name and not block.way.startswith("TCP"))
        yield from (Place(name).problem("network", each.message, each.remedy) for each in swarm_ports.problems(own))


examine = partial(checks.examine, more=_within_the_swarm)
