"""All that a stack wants on its hosts before any job runs, and what stands in its way. It changes nothing."""

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from ..spec.machines import Packages, Volume
from ..spec.problems import Problem
from ..volumes import sources, sync
from . import parts
from .errors import problem, refusing
from .fleet import Fleet
from .parts import Part
from .reach import Remote, ask_all
from .uploads import Upload

# A running job does not notice a change to these keys of a volume's part.
_HARMLESS = {"apt", "clients", "symlinks", "word", "writer", "writes", "file"}


@dataclass(frozen=True)
class Layout:
    name: str
    volume: Volume
    home: Remote
    """The host that serves the volume. If none does, the one through which it is written to."""
    parts: dict[str, Part]
    """Each host's part."""
    uploads: list[Upload]

    def on(self, host: Remote) -> list[Part]:
        return [self.parts[host.name], *(each.part for each in self.uploads if each.host is host)]

    @property
    def is_visible(self) -> bool:
        """Whether its files can be seen before this `up` has changed anything."""
        in_place = self.volume.kind == "shared" or self.volume.mount in self.home.facts.filled
        return in_place or bool(parts.verdict(self.home, self.parts[self.home.name]).token)

    def differences(self) -> list[sync.Difference]:
        """As far as they can be seen. The upload itself looks again."""
        with refusing(self.home.name):
            return [each.compare() for each in self.uploads if self.is_visible or not each.is_due]


def home_of(name: str, volume: Volume, hosts: Sequence[Remote]) -> Remote:
    """The same host as before, if there is any sign of which that was; else the first."""
    if volume.kind == "samba" and volume.server:
        return next(host for host in hosts if host.name == volume.server)

    def claim(host: Remote) -> tuple[bool, bool]:
        kept = host.facts.parts
        part = kept.get(f"volume.{name}", {"kind": None, "request": {}})
        was_home = part["kind"] == "share" or bool(part["request"].get("writes"))
        uploaded = any(each.startswith(f"files.{name}.") for each in kept)
        has_data = volume.kind == "samba" and (volume.path or volume.mount) in host.facts.filled
        return was_home or uploaded, has_data

    return max(hosts, key=claim)


def layout_of(
    name: str,
    volume: Volume,
    hosts: Sequence[Remote],
    packages: Packages,
    listed: Future[dict[str, sources.Files]] | None = None,
) -> Layout:
    """Raises Refusal if its files cannot be read."""
    home = home_of(name, volume, hosts)
    if volume.kind == "samba":
        clients = [host for host in hosts if host is not home]
        by_host = {host.name: parts.mount(name, volume, home, packages) for host in clients}
        by_host[home.name] = parts.share(name, volume, home, clients, packages)
    elif volume.kind == "shared":
        before = home.facts.parts.get(f"volume.{name}", {}).get("request", {})
        by_host = proofs(name, volume, hosts, home, before.get("word"))
    else:
        by_host = {host.name: parts.mount(name, volume, None, packages) for host in hosts}
    places, uploads = sources.places(volume, home.root), {}
    for place, source in sorted(places.items()):
        uploads[place] = Upload(name, home, volume.mount, source.name if place == "." and source.is_file() else place)
    with ThreadPoolExecutor(1) as pool:
        # The host looks at its files while we look at ours. If that fails, `compare` asks again and reports it.
        for upload in uploads.values():
            pool.submit(upload.survey)
        for place, files in sources.scan(name, places, found=listed.result() if listed else None).items():
            uploads[place].files = files
    return Layout(name, volume, home, by_host, list(uploads.values()))


def proofs(
    name: str, volume: Volume, hosts: Sequence[Remote], writer: Remote, word: str | None = None
) -> dict[str, Part]:
    word = word or secrets.token_hex(8)
    return {host.name: parts.shared_path(name, volume, host, writer, word) for host in hosts}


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
        yield from self._closed_to_docker()

    def _closed_to_docker(self) -> Iterator[Problem]:
        fleet = self.fleet
        paths = [each.path for each in fleet.settings.docker.mounts]
        paths += [each.mount for each in fleet.volumes.values() if each.kind == "shared"]
        hosts = [host for name, host in fleet.hosts.items() if any(part.kind == "docker" for part in self.wanted[name])]
        why = "Docker mounts it as root, and it is closed to root, like a home folder on NFS."
        for name, closed in ask_all(hosts, lambda host: host.call("binds.closed", paths=paths)).items():
            if closed["workDir"]:
                login = fleet.hosts[name].facts.login
                remedy = f"Set it to a folder of {login}'s on the host's own disk, such as /scratch/{login}/trainup."
                yield Problem(f"target.hosts.{name}.workDir", f"{fleet.hosts[name].settings.work_dir}: {why}", remedy)
            for path in closed["paths"]:
                remedy = "Let all users enter the folders above it (chmod o+x), or move it."
                yield Problem(f"target.hosts.{name}", f"{path}: {why}", remedy)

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
        name: layout_of(name, each, hosts, fleet.settings.packages, fleet.listed.get(name))
        for name, each in fleet.volumes.items()
        if hosts
    }
    wanted = {
        host.name: [*runtime(host), *(part for each in layouts.values() for part in each.on(host))] for host in hosts
    }
    ask_all(hosts, lambda host: parts.review(host, wanted[host.name]))
    return Setup(fleet, layouts, wanted)
