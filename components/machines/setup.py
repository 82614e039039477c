"""All that a stack wants on its hosts before any job runs, and what stands in its way. It changes nothing."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..spec.problems import Problem, Refusal, refuse_any
from . import layout, parts, uploads
from .errors import HostError, problem, problems
from .fleet import Fleet
from .layout import Layout
from .parts import Part
from .reach import Remote, on_each

# A running job does not notice a change to these keys of a volume's part.
_HARMLESS = {"apt", "clients", "word", "writer", "writes", "file"}


@dataclass(frozen=True)
class Setup:
    fleet: Fleet
    layouts: Mapping[str, Layout]
    wanted: Mapping[str, Sequence[Part]]
    """By host."""
    replaced: Mapping[str, Sequence[str]]
    """By volume, the files that would get new content."""

    def obstacles(self) -> Iterator[Problem]:
        for name, host in self.fleet.hosts.items():
            verdicts = (parts.verdict(host, part) for part in self.wanted[name])
            yield from (problem(name, verdict.obstacle) for verdict in verdicts if verdict.obstacle)

    def harm(self, hosts: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Yield (host, change) for what a job on these hosts would not survive, there or on a volume's server."""
        concerned = {*hosts, *(plan.home.name for plan in self.layouts.values())}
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

    def replaced_files(self, volumes: Iterable[str]) -> Iterator[tuple[str, str]]:
        """Yield (host, change) for each volume on which an upload would replace a file."""
        for name in sorted(volumes):
            plan = self.layouts[name]
            yield from ((plan.home.name, f"replace {plan.volume.mount}/{file}") for file in self.replaced[name][:1])

    def moved_volumes(self) -> Iterator[Problem]:
        for name, plan in self.layouts.items():
            before = plan.home.facts.parts.get(f"volume.{name}")
            if plan.volume.kind == "samba" and before and before["kind"] == "mount":
                message = f"{plan.home.name} takes over as its server, and the data stays on the old one"
                yield Problem(f"volumes.{name}", f"{message} ({before['request']['server']}).", "Copy what you need.")


def of(fleet: Fleet, runtime: Callable[[Remote], Sequence[Part]]) -> Setup:
    """`runtime` gives what a host needs besides the volumes. Every host must have answered."""
    hosts, layouts = list(fleet.hosts.values()), {}
    for name, files in scan_files(fleet).items() if hosts else ():
        layouts[name] = layout.of(name, fleet.volumes[name], hosts, fleet.settings.packages, files)
    wanted = {
        host.name: [*runtime(host), *(part for each in layouts.values() for part in each.on(host))] for host in hosts
    }
    refuse_any(problems(on_each(hosts, lambda host: parts.review(host, wanted[host.name]))))
    return Setup(fleet, layouts, wanted, {name: _replaced(each) for name, each in layouts.items()})


def _replaced(plan: Layout) -> list[str]:
    """Only where the files can be seen already. The upload itself looks again."""
    home, volume = plan.home, plan.volume
    in_place = volume.kind == "shared" or volume.mount in home.facts.filled
    if not in_place and not parts.verdict(home, plan.parts[home.name]).token:
        return []
    due = [upload for part, upload in plan.files if not parts.verdict(home, part).token]
    try:
        return [name for upload in due for name in uploads.compare(home, volume.mount, upload)]
    except HostError as error:
        raise Refusal([problem(home.name, error)]) from None


def sources(fleet: Fleet) -> Iterator[tuple[str, str, Path]]:
    """Yield (volume, place on it, path here) for each entry of `files`."""
    for name, volume in fleet.volumes.items():
        for place, source in volume.files.items():
            yield name, place, fleet.root / Path(source).expanduser()


def scan_files(fleet: Fleet) -> dict[str, list[uploads.Upload]]:
    found: dict[str, list[uploads.Upload]] = {name: [] for name in fleet.volumes}
    unreadable = []
    for name, place, source in sources(fleet):
        try:
            found[name].append(uploads.scan(place, source))
        except HostError as error:
            unreadable.append(Problem(f"volumes.{name}.files.{place}", error.message, error.remedy))
    refuse_any(unreadable)
    return found
