"""A host under trainup's care, and the things that are set up on one host at a time."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import pulumi
from pulumi_command.remote import Command

from ..node.provision.system import Json
from ..spec.machines import Docker, Host, Packages
from ..spec.problems import Problem
from . import bundled, commands, history, parts
from .errors import HostError, problem
from .parts import Part
from .reach import Remote


@dataclass(frozen=True)
class MachineArgs:
    host: Host | Remote


class Machine(pulumi.ComponentResource):
    """Puts trainup's program on the host. Everything else there builds on it."""

    def __init__(self, name: str, args: MachineArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("trainup:machines:Machine", name, None, opts)
        stack = f"{pulumi.get_project()}/{pulumi.get_stack()}"
        self.host = args.host if isinstance(args.host, Remote) else Remote(name, args.host, stack)
        try:
            token = self.host.facts.agent
        except HostError as error:
            raise pulumi.RunError(str(Problem(name, error.message, error.remedy))) from None
        wanted = token or _new_token()
        message: pulumi.Output[Json] = pulumi.Output.from_input({"token": wanted})
        if not token:
            # Over our own login: as the command's input, the state would hold the program twice for each host.
            message = commands.once_ready([], self.host, partial(self.host.call, "install", token=wanted), message)
        self.agent = commands.command(
            history.AGENT,
            self.host,
            message,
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
        prepare: Callable[[], object] | None = None,
        afresh: bool = False,
    ) -> Command:
        """Declare a part. It is applied when it is new, changed or has drifted, or `afresh`.

        `derived` gives the part's derived secrets. `prepare` runs just before it is applied.
        """
        verdict = parts.verdict(self.host, part)
        if verdict.obstacle:
            raise pulumi.RunError(str(problem(self.host.name, verdict.obstacle)))
        if verdict.drift:
            found = "; ".join(verdict.drift)
            pulumi.log.warn(f"{self.host.name}: {found}. `pulumi up` repairs that.", parent)
        token = (None if afresh else verdict.token) or _new_token()

        def fields(more: Json) -> Json:
            return {"part": {**vars(part), "secrets": {**part.secrets, **more}}, "token": token}

        message = derived.apply(fields) if derived else pulumi.Output.from_input(fields({}))
        prepare = prepare or bundled.packages_sender(self.host, part, pulumi.log.warn)
        if prepare and not verdict.token:
            message = commands.once_ready([self.agent, *after], self.host, prepare, message)
        return commands.command(
            part.name,
            self.host,
            message,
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
        super().__init__("trainup:machines:DockerEngine", name, None, opts)
        part = parts.docker(args.settings, args.packages, args.daemon)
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
