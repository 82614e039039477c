"""All that a stack wants on its hosts before any job runs, and what stands in its way. It changes nothing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..spec.problems import Problem
from . import layout, parts
from .errors import problem
from .fleet import Fleet
from .layout import Layout
from .parts import Part
from .reach import Remote, ask_all

# A running job does not notice a change to these keys of a volume's part.
_HARMLESS = {"apt", "clients", "word", "writer", "writes", "file"}


@dataclass(frozen=True)
class Setup:
    fleet: Fleet
    layouts: Mapping[str, Layout]
    wanted: Mapping[str, Sequence[Part]]
    """By host."""

    def obstacles(self) -> Iterator[Problem]:
        for name, host in self.fleet.hosts.items():
            verdicts = (parts.verdict(host, part) for part in self.wanted[name])
            yield from (problem(name, verdict.obstacle) for verdict in verdicts if verdict.obstacle)

    def harm(self, hosts: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Yield (host, change) for what a job on these hosts would not survive, there or on a volume's server."""
        concerned = {*hosts, *(each.home.name for each in self.layouts.values())}
        for name, host in self.fleet.hosts.items():
            wanted = {part.name: part for part in self.wanted[name]}
            for known, record in host.facts.parts.items():
                volume = known.removeprefix("volume.") if known.startswith("volume.") else None
                if record["kind"] == "files" or name not in (concerned if volume else hosts):
                    continue
                if known not in wanted:
                    yield name, f"remove the volume {volume}" if volume else "change the runtime"
                elif volume and set(parts.verdict(host, wanted[known]).changed) - _HARMLESS:
                    yield name, f"mount the volume {volume} anew"

    def moved_volumes(self) -> Iterator[Problem]:
        for name, each in self.layouts.items():
            before = each.home.facts.parts.get(f"volume.{name}")
            if each.volume.kind == "samba" and before and before["kind"] == "mount":
                message = f"{each.home.name} takes over as its server, and the data stays on the old one"
                yield Problem(f"volumes.{name}", f"{message} ({before['request']['server']}).", "Copy what you need.")


def of(fleet: Fleet, runtime: Callable[[Remote], Sequence[Part]]) -> Setup:
    """`runtime` gives what a host needs besides the volumes. Every host must have answered."""
    hosts = list(fleet.hosts.values())
    layouts = {
        name: layout.of(name, each, hosts, fleet.settings.packages) for name, each in fleet.volumes.items() if hosts
    }
    wanted = {
        host.name: [*runtime(host), *(part for each in layouts.values() for part in each.on(host))] for host in hosts
    }
    ask_all(hosts, lambda host: parts.review(host, wanted[host.name]))
    return Setup(fleet, layouts, wanted)
