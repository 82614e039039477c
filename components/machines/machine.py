"""A host under trainup's care, and the things that are set up on one host at a time."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import pulumi
from pulumi_command.remote import Command

from .. import diffs
from ..node.protocol import Json
from ..spec.machines import Docker, Host, Packages
from ..spec.problems import Problem
from . import bundled, commands, parts
from .errors import HostError, problem
from .fleet import AGENT
from .parts import Part
from .reach import Remote

# A password is one even where the settings do not mark it as a secret, and a path may be one into the project.
_CREDENTIALS = dict.fromkeys(("key", "key_passphrase", "password", "sudo_password"), True)
_NOT_SHOWN = {**_CREDENTIALS, "bastion": _CREDENTIALS, "known_hosts": True, "ssh_config": True, "abandon": True}


@dataclass(frozen=True)
class MachineArgs:
    host: Host | Remote


class Machine(pulumi.ComponentResource):
    """Puts trainup's program on the host. Everything else there builds on it."""

    def __init__(self, name: str, args: MachineArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        stack = f"{pulumi.get_project()}/{pulumi.get_stack()}"
        host = args.host if isinstance(args.host, Remote) else Remote(name, args.host, stack)
        shown = diffs.inputs_of(host.settings, exclude_defaults=False, exclude=_NOT_SHOWN)
        super().__init__("trainup:machines:Machine", name, shown, opts)
        self.host = host
        try:
            token = host.facts.agent or _new_token()
        except HostError as error:
            raise pulumi.RunError(str(Problem(name, error.message, error.remedy))) from None
        # Over our own login: as the command's input, the state would hold the program twice for each host.
        install = partial(host.call, "install", token=token)
        installed = None if host.facts.agent else commands.once_ready([], host, install)
        self.agent = commands.command(
            AGENT,
            host,
            installed.apply(lambda _: {"token": token}) if installed else {"token": token},
            pulumi.ResourceOptions(parent=self),
            create="confirm",
            delete="uninstall",
            deletes_program=True,
        )
        self.register_outputs({})

    def keep(
        self,
        part: Part,
        parent: pulumi.Resource,
        *,
        after: Sequence[Command] = (),
        derived: "pulumi.Output[Json] | None" = None,
        afresh: bool = False,
    ) -> Command:
        """Declare a part. It is applied when it is new, changed or has drifted, or `afresh`.

        It waits for `derived`, which gives the part's derived secrets if it has any.
        """
        verdict = parts.verdict(self.host, part)
        if verdict.obstacle:
            raise pulumi.RunError(str(problem(self.host.name, verdict.obstacle)))
        if verdict.drift:
            found = "; ".join(verdict.drift)
            pulumi.log.warn(f"{self.host.name}: {found}. `pulumi up` repairs that.", parent)
        token = (None if afresh else verdict.token) or _new_token()

        def fields(more: Sequence[Json]) -> Json:
            return {"part": {**vars(part), "secrets": {**part.secrets, **more[0]}}, "token": token}

        send = None if verdict.token else bundled.packages_sender(self.host, part, pulumi.log.warn)
        sent = commands.once_ready([self.agent, *after], self.host, send) if send else None
        return commands.command(
            part.name,
            self.host,
            pulumi.Output.all(derived or {}, sent).apply(fields),
            pulumi.ResourceOptions(parent=parent, depends_on=[self.agent, *after]),
            create="apply",
            delete="remove",
            triggers=[part.kind],
            secret_reply=part.kind == "share",
        )


def _new_token() -> str:
    return secrets.token_hex(4)


@dataclass(frozen=True)
class DockerEngineArgs:
    machine: Machine
    settings: Docker = field(default_factory=Docker)
    packages: Packages = field(default_factory=Packages)
    daemon: Mapping[str, object] = field(default_factory=dict)
    """Further settings for daemon.json."""


class DockerEngine(pulumi.ComponentResource):
    """Docker Engine and, on a host with GPUs, NVIDIA's container toolkit."""

    def __init__(self, name: str, args: DockerEngineArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        part = parts.docker(args.settings, args.packages, args.daemon)
        shown = diffs.inputs_of(args.settings, include={"address_pool", "insecure_registries"})
        super().__init__("trainup:machines:DockerEngine", name, shown | diffs.shown({"daemon": args.daemon}), opts)
        self.ready = args.machine.keep(part, self)
        self.register_outputs({})


@dataclass(frozen=True)
class PythonRuntimeArgs:
    machine: Machine
    packages: Packages = field(default_factory=Packages)


class PythonRuntime(pulumi.ComponentResource):
    """What jobs need from the system to run as plain processes."""

    def __init__(self, name: str, args: PythonRuntimeArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("trainup:machines:PythonRuntime", name, None, opts)
        part = parts.python(args.machine.host.settings.python, args.packages)
        self.ready = args.machine.keep(part, self)
        self.register_outputs({})
