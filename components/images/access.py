"""What it takes to reach each registry from this machine: a login, a certificate, or leave to do without TLS."""

import base64
import json
import os
import ssl
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..folders import scratch
from ..node.system import without_pulumi
from ..spec.base import reveal
from ..spec.problems import FROM_PROJECT, Problem
from ..spec.settings import Settings
from .references import DOCKER_HUB, canonical_registry

_DOCKER_HUB_KEY = "https://index.docker.io/v1/"
_SYSTEM_CERTIFICATES = "/etc/ssl/certs:/etc/pki/tls/certs"


@dataclass(frozen=True)
class Access:
    """Everything is keyed by the registry's host, as `references.parse` gives it."""

    logins: Mapping[str, tuple[str, str]] = field(default_factory=dict, repr=False)
    authorities: Mapping[str, Path] = field(default_factory=dict)
    insecure: frozenset[str] = frozenset()
    unseen: frozenset[str] = frozenset()
    """Those with `lookUp: false`."""

    @classmethod
    def of(cls, settings: Settings, folder: Path) -> "Access":
        """The target's own logins and insecure registries, with `trainup:registries` over them."""
        docker = getattr(settings.target, "docker", None)
        own = [(canonical_registry(each.server), each) for each in settings.registries]
        logins: list[tuple[str, Any]] = [
            *(docker.logins.items() if docker else ()),
            *((each.server, each) for each in getattr(settings.target, "registries", ())),
            *((server, each) for server, each in own if each.username is not None),
        ]
        authorities = {server: folder / os.path.expanduser(each.ca) for server, each in own if each.ca}
        insecure = {*(docker.insecure_registries if docker else ()), *(server for server, each in own if each.insecure)}
        return cls(
            {_host(server): (reveal(login.username), reveal(login.password)) for server, login in logins},
            authorities,
            frozenset(map(_host, insecure)) - authorities.keys(),
            frozenset(server for server, each in own if not each.look_up),
        )

    def docker_config(self, registries: Iterable[str]) -> dict[str, Any]:
        """The user's own config.json, with the stack's logins for these registries over it."""
        config = own_docker_config()
        auths, helpers = dict(config.get("auths") or {}), dict(config.get("credHelpers") or {})
        # A store's answer is taken before `auths`. So each registry names its own, and "" stands for `auths`.
        store = config.pop("credsStore", None) or ""
        helpers = dict.fromkeys(auths, store) | helpers
        for registry in registries:
            key = _DOCKER_HUB_KEY if registry == DOCKER_HUB else registry
            if registry in self.logins:
                auths[key], helpers[key] = {"auth": _encoded(self.logins[registry])}, ""
            helpers.setdefault(key, store)
        return {**config, "auths": auths, "credHelpers": helpers}

    @contextmanager
    def environment(self, registries: Iterable[str], default_store: str = "") -> Iterator[dict[str, str]]:
        """For a program that talks to these registries. The files that it names are gone afterwards."""
        hosts = set(registries)
        variables = without_pulumi()
        with scratch() as private:
            if default_store or hosts & self.logins.keys():
                config = self.docker_config(hosts) | {"credsStore": default_store}
                (private / "config.json").write_text(json.dumps(config))
                variables["DOCKER_CONFIG"] = str(private)
            if files := [file for host in sorted(hosts) for file in self._certificates(host)]:
                (trusted := private / "trusted").mkdir()
                for number, file in enumerate(files):
                    (trusted / f"{number}.pem").symlink_to(file.absolute())
                variables["SSL_CERT_DIR"] = f"{trusted}:{variables.get('SSL_CERT_DIR') or _SYSTEM_CERTIFICATES}"
            yield variables

    def masked(self, text: str) -> str:
        for login in self.logins.values():
            for secret in filter(None, (_encoded(login), login[1])):
                text = text.replace(secret, "[secret]")
        return text

    def _certificates(self, host: str) -> Iterator[Path]:
        if host in self.authorities:
            yield self.authorities[host]
        for folder in (_docker_folder(), Path("/etc/docker")):
            with suppress(OSError):
                yield from sorted((folder / "certs.d" / host).glob("*.crt"))


def validate(settings: Settings, folder: Path) -> Iterator[Problem]:
    seen = set()
    for index, each in enumerate(settings.registries):
        path = f"registries[{index}]"
        if (server := canonical_registry(each.server)) in seen:
            yield Problem(f"{path}.server", f"{each.server} is listed twice.", "Join the two entries.")
        seen.add(server)
        if each.ca:
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(folder / os.path.expanduser(each.ca))
            except ssl.SSLError:
                remedy = "Convert it with `openssl x509 -inform der -in FILE -out ca.pem`, if it is in DER form."
                yield Problem(f"{path}.ca", f"{each.ca} holds no certificate in PEM form.", remedy)
            except OSError as error:
                if "\n" in each.ca:
                    yield Problem(f"{path}.ca", "it must be the path of a file.", "Save the certificate in one.")
                else:
                    yield Problem(f"{path}.ca", f"{each.ca} cannot be read: {error.strerror}.", FROM_PROJECT)
    if settings.fill_mirrors and not settings.mirrors:
        remedy = "Name them under trainup:mirrors, as in {docker.io: registry.example.com:2443}."
        yield Problem("fillMirrors", "true, but there are no mirrors.", remedy)


def own_docker_config() -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((_docker_folder() / "config.json").read_bytes()))
    return {}


def _host(server: str) -> str:
    """A pull secret's server may be a URL, or have a path."""
    return canonical_registry(server.rpartition("://")[2].partition("/")[0])


def _encoded(login: tuple[str, str]) -> str:
    return base64.b64encode(":".join(login).encode()).decode()


def _docker_folder() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")
