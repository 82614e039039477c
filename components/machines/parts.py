"""What a host should have, as plain data, and the host's verdict on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from ipaddress import ip_network

from ..node import system
from ..node.protocol import Json
from ..spec.base import reveal
from ..spec.machines import Docker, Packages, Volume
from .errors import HostError
from .reach import Remote, on_each


@dataclass(frozen=True)
class Part:
    name: str
    kind: str
    request: Json
    secrets: Json = field(default_factory=dict)
    derived: tuple[str, ...] = ()
    """Secrets that come from another host while `up` runs, and so cannot be compared before."""


@dataclass(frozen=True)
class Verdict:
    token: str | None
    """Set if the host has the part just as it is wanted."""
    changed: tuple[str, ...]
    """The keys in which the request differs from the one that was last applied."""
    drift: tuple[str, ...]
    """What was changed by hand since."""
    obstacle: HostError | None


def review(remote: Remote, parts: Sequence[Part]) -> None:
    """Ask the host about several parts in one go. It changes nothing."""
    if unasked := [vars(part) for part in parts if part.name not in remote.reviews]:
        remote.reviews.update(remote.call("parts.review", timeout=900, parts=unasked))


def verdict(remote: Remote, part: Part) -> Verdict:
    review(remote, [part])
    answer = remote.reviews[part.name]
    obstacle = HostError(*answer["obstacle"]) if answer["obstacle"] else None
    return Verdict(answer["token"], tuple(answer["changed"]), tuple(answer["drift"]), obstacle)


def _installing(name: str, kind: str, packages: Packages, request: Json, volume: Volume | None = None) -> Part:
    """A part that may have to install packages. A mirror's address may hold a password."""
    mirrors = [reveal(mirror) for mirror in packages.apt]
    hidden = not all(isinstance(mirror, str) for mirror in packages.apt)
    secrets: Json = {"apt": mirrors} if hidden else {}
    if volume and volume.password:
        secrets["password"] = reveal(volume.password)
    return Part(name, kind, {**request, "apt": [] if hidden else mirrors}, secrets)


def python(interpreter: str | None, packages: Packages) -> Part:
    return _installing("python", "python", packages, {"python": interpreter})


def docker(settings: Docker, packages: Packages, daemon: Mapping[str, object] | None = None) -> Part:
    """`daemon` holds further settings for daemon.json."""
    wanted: Json = dict(daemon or {})
    if settings.insecure_registries:
        wanted["insecure-registries"] = list(settings.insecure_registries)
    if settings.address_pool:
        # Docker's default bridge takes the pool's first network, unless bip says otherwise.
        pool = ip_network(settings.address_pool)
        wanted["default-address-pools"] = [{"base": str(pool), "size": 24}]
        wanted["bip"] = f"{pool[1]}/24"
    request = {"settings": wanted, "nvidiaRepository": packages.nvidia}
    return _installing("docker", "docker", packages, request)


def _share_name(name: str, volume: Volume, server: Remote) -> str:
    return volume.share or f"{server.stack.rpartition('/')[2]}-{name}"


def _share_user(name: str, server: Remote) -> str:
    return f"trainup-{system.fingerprint([server.stack, name, server.facts.login])[:8]}"


def share(name: str, volume: Volume, server: Remote, clients: Sequence[Remote], packages: Packages) -> Part:
    sources = on_each(clients, lambda client: client.call("facts.source", towards=server.address)["address"])
    addresses = {client.address for client in clients} | {each for each in sources.values() if isinstance(each, str)}
    request = {
        "share": _share_name(name, volume, server),
        "username": _share_user(name, server),
        "path": volume.path or volume.mount,
        "mount": volume.mount,
        "address": server.address,
        "clients": sorted(addresses),
        "allow": list(volume.allow),
        "guest": volume.guest,
    }
    return _installing(f"volume.{name}", "share", packages, request, volume)


def mount(name: str, volume: Volume, server: Remote | None, packages: Packages) -> Part:
    """A mount of our share on `server`, or with no server, of an export that exists."""
    request: Json = {
        "protocol": "nfs" if volume.kind == "nfs" else "smb",
        "mount": volume.mount,
        "server": server.address if server else volume.server,
        "path": _share_name(name, volume, server) if server else volume.share or volume.path,
        "username": _share_user(name, server) if server else volume.username,
        "domain": volume.domain,
        "options": list(volume.options),
    }
    if volume.kind == "smb":
        # The kernel keeps them as small files. On a share of ours, jobs on the server would see just those.
        request["symlinks"] = True
    part = _installing(f"volume.{name}", "mount", packages, request, volume)
    return replace(part, derived=("password",)) if server and not volume.password else part


def shared_path(name: str, volume: Volume, host: Remote, writer: Remote, word: str) -> Part:
    request = {
        "mount": volume.mount,
        "file": f".trainup-shared-{system.fingerprint([host.stack, name, writer.name])[:8]}",
        "word": word,
        "writer": writer.name,
        "writes": host is writer,
    }
    return Part(f"volume.{name}", "shared-path", request)
