"""Whether a host reaches the servers that the settings send it to: registries, package mirrors and file servers."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from ....images.needs import Need
from ....images.references import DOCKER_HUB, parse
from ....machines.reach import Remote
from ....node.protocol import Json
from ....spec.settings import Settings
from ...checks.findings import Finding, Place

_FILE_PORTS = {"smb": 445, "nfs": 2049}
_PROXY = "If it goes through a proxy, all may be well."


@dataclass(frozen=True)
class _Source:
    check: str
    what: str
    address: str
    ports: tuple[int, ...]
    """Any one will do."""
    remedy: str
    is_vital: bool = True


def examine(host: Remote, settings: Settings, needs: Sequence[Need], seen: Json) -> Iterator[Finding]:
    sources = dict.fromkeys([*_registries(needs, seen["docker"]), *_mirrors(host, settings), *_file_servers(settings)])
    calls = [{"address": each.address, "port": port, "protocol": "tcp"} for each in sources for port in each.ports]
    results = iter(host.call("links.dial", calls=calls, seconds=0)["results"] if calls else ())
    place = Place(host.name)
    for source in sources:
        failures = [next(results).get("reason") for _ in source.ports]
        if all(failures):
            message = f"It cannot reach {source.what} at {source.address} port {source.ports[0]} ({failures[0]})."
            yield (place.problem if source.is_vital else place.warning)(source.check, message, source.remedy)


def _registries(needs: Sequence[Need], engine: Json | None) -> Iterator[_Source]:
    """Where Docker has a proxy or mirrors of its own, a direct call proves nothing."""
    for need in needs:
        if engine and not engine.get("indirect") and need.pulled not in engine["images"]:
            registry = parse(need.pulled).registry
            server = urlsplit(f"//{'registry-1.docker.io' if registry == DOCKER_HUB else registry}")
            remedy = "Open the way to it, or name a mirror that it reaches under trainup:mirrors."
            with suppress(ValueError):
                ports = (server.port,) if server.port else (443, 80)
                yield _Source("images", "the registry", server.hostname or "", ports, remedy, bool(engine["version"]))


def _mirrors(host: Remote, settings: Settings) -> Iterator[_Source]:
    packages = settings.target.packages
    written = {"apt": packages.apt}
    if settings.target.runtime == "process" and not host.settings.python:
        written |= {"pipIndex": [packages.pip_index], "pipExtraIndexes": packages.pip_extra_indexes}
    for key, values in written.items():
        # A secret's host name is a secret too.
        for word in (word for value in values if isinstance(value, str) for word in value.split()):
            with suppress(ValueError):
                url = urlsplit(word)
                if url.scheme in ("http", "https") and url.hostname:
                    port = url.port or (443 if url.scheme == "https" else 80)
                    remedy = f"Check target.packages.{key}. {_PROXY}"
                    yield _Source("packages", "the package mirror", url.hostname, (port,), remedy, is_vital=False)


def _file_servers(settings: Settings) -> Iterator[_Source]:
    for name, volume in settings.volumes.items():
        if volume.kind in _FILE_PORTS:
            given = [option.removeprefix("port=") for option in volume.options if option.startswith("port=")]
            port = next((int(each) for each in given if each.isdecimal() and 0 < int(each) < 1 << 16), None)
            remedy = f"Check volumes.{name}.server, and that the server runs and lets this host in."
            yield _Source("storage", f"the volume {name}", volume.server, (port or _FILE_PORTS[volume.kind],), remedy)
