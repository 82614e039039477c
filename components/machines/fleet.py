"""A stack's hosts, what its state says that earlier `up`s left on them, and whether they are still those machines."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..spec.machines import Cluster, Volume
from ..spec.problems import Problem, nearest
from ..volumes import sources
from .reach import Remote

_GIVE_PASSPHRASE = "give the stack one with `pulumi stack change-secrets-provider passphrase`."
COMMAND = "command:remote:Command"
AGENT = "agent"


def natural(name: str) -> list[str | int]:
    """Sorts gpu2 before gpu10."""
    return [int(piece) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", name)]


def resource_name(thing: str, host: str) -> str:
    return f"{thing}@{host}"


@dataclass(frozen=True)
class StoredCommand:
    """One of our commands."""

    urn: str
    thing: str
    host: str
    triggers: tuple[str, ...]
    """The host's identity comes first."""
    abandoned: bool


def stored_commands(resources: Iterable[Mapping[str, Any]]) -> list[StoredCommand]:
    found = []
    for resource in resources:
        if resource["type"] == COMMAND and not resource.get("delete"):
            _, _, types, name = resource["urn"].split("::", 3)
            thing, at, host = name.rpartition("@")
            inputs = resource.get("inputs") or {}
            if at and "trainup:" in types:
                triggers, is_abandoned = tuple(inputs["triggers"]), "create" not in inputs
                found.append(StoredCommand(resource["urn"], thing, host, triggers, is_abandoned))
    return found


class Fleet:
    """Making one dials nobody."""

    def __init__(self, settings: Cluster, volumes: Mapping[str, Volume], stack: str, root: Path, name: str) -> None:
        """`stack` is PROJECT/STACK as the hosts know it, `name` its name now, and `root` the project's folder."""
        self._name = name
        self.settings, self.volumes, self.stack, self.root = settings, volumes, stack, root
        served = tuple(volume.path or volume.mount for volume in volumes.values() if volume.kind == "samba")
        self.abandoned = [name for name, host in settings.hosts.items() if host.abandon]
        self.hosts = {
            name: Remote(name, settings.hosts[name].over(settings.defaults), stack, root, served)
            for name in sorted(settings.hosts, key=natural)
            if name not in self.abandoned
        }
        """Without the abandoned ones."""
        self.listed: dict[str, Future[dict[str, sources.Files]]] = {}
        """The volumes' sources, by volume."""

    def start_listing(self) -> None:
        """The time that the logins take is enough for many files."""
        pool = ThreadPoolExecutor(1)
        for name, volume in self.volumes.items():
            self.listed[name] = pool.submit(sources.listed, name, sources.places(volume, self.root))
        pool.shutdown(wait=False)

    @property
    def output_volume(self) -> Volume | None:
        writable = (name for name, volume in sorted(self.volumes.items()) if "ro" not in volume.options)
        return self.volumes.get(self.settings.outputs or next(writable, ""))

    def validate(self) -> Iterator[Problem]:
        """Those that show without dialling."""
        if (outputs := self.settings.outputs) and outputs not in self.volumes:
            yield Problem("target.outputs", f"{outputs} is not a volume.", nearest(outputs, self.volumes, "volumes"))
        for name, volume in self.volumes.items():
            if volume.kind == "samba" and volume.server in self.abandoned:
                yield Problem(f"volumes.{name}.server", f"{volume.server} is abandoned.", "Name another host.")
            elif volume.kind == "samba" and volume.server and volume.server not in self.hosts:
                remedy = f"{nearest(volume.server, self.hosts, 'hosts')} For a share that exists, use kind: smb."
                yield Problem(f"volumes.{name}.server", f"{volume.server} is not one of the hosts.", remedy)
            for other, outer in self.volumes.items():
                if other != name and Path(volume.mount).is_relative_to(outer.mount):
                    message = f"{volume.mount} lies within the volume {other}."
                    yield Problem(f"volumes.{name}.mount", message, "Give each volume a folder of its own.")

    def state_is_open(self) -> bool:
        """Whether the state's secrets are encrypted with an empty passphrase, as those of `dev` are."""
        if os.environ.get("PULUMI_CONFIG_PASSPHRASE") != "":
            return False
        files = self.root.glob(f"Pulumi.{self._name}.y*ml")
        return any("encryptionsalt" in file.read_text(errors="replace") for file in files)

    def exposed_keys(self) -> Iterator[Problem]:
        """The provider is given a key file's content, and the state keeps it. Every host must have answered."""
        for name, host in self.hosts.items() if self.state_is_open() else ():
            login = host.connection
            if "private_key" in login or "private_key" in login.get("proxy", {}):
                message = "its private key would be kept in the state, and this stack's passphrase is empty."
                yield Problem(f"target.hosts.{name}", message, f"Load the key with ssh-add, or {_GIVE_PASSPHRASE}")

    def exposed_shares(self) -> Iterator[Problem]:
        for name, volume in self.volumes.items() if self.state_is_open() else ():
            if volume.kind == "samba" and not volume.guest:
                message = "whoever can read the state can read the share's password: this stack's passphrase is empty."
                yield Problem(f"volumes.{name}", message, f"To prevent that, {_GIVE_PASSPHRASE}")

    def mix_ups(self, left: Sequence[StoredCommand]) -> Iterator[Problem]:
        """Names, machines and addresses that do not belong together. Every host must have answered."""
        known = {each.host: each.triggers[0] for each in left if each.thing == AGENT and not each.abandoned}
        seen: dict[object, str] = {}
        for name, host in self.hosts.items():
            facts, path = host.facts, f"target.hosts.{name}"
            # Cloned machines share an id, but no address.
            first = seen.setdefault((facts.machine, *sorted(facts.addresses)), name)
            if first != name:
                yield Problem(path, f"it is the same machine as {first}.", "Remove one of them, or mend its address.")
            if facts.addresses and len(self.hosts) > 1 and host.address not in facts.addresses:
                message = f"the other hosts cannot reach it at {host.address}."
                yield Problem(path, message, f"Set trainingAddress to one of {', '.join(facts.addresses)}.")
            if known.get(name, facts.identity) != facts.identity:
                yield Problem(
                    path,
                    "it is now another machine, user or workDir than the one that trainup set up.",
                    "Remove the host in one `pulumi up`, and add it in the next. "
                    "If the old machine is gone, set abandon: true for the first of them.",
                )
            for old in facts.other_names:
                if old not in self.settings.hosts and known.get(old, "").startswith(f"{facts.machine} "):
                    remedy = f"Keep that name, or remove {old} in one `pulumi up` and add {name} in the next."
                    yield Problem(path, f"this machine was set up under the name {old}.", remedy)
