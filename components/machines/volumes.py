"""One folder that every host sees at the same path."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pulumi
from pulumi_command.remote import Command

from ..spec.machines import Packages, Volume
from ..spec.problems import Problem, nearest
from . import commands, layout, parts, uploads
from .errors import HostError
from .layout import Layout
from .machine import Machine


@dataclass(frozen=True)
class SharedFolderArgs:
    machines: Sequence[Machine]
    volume: Volume
    packages: Packages = field(default_factory=Packages)
    layout: Layout | None = None
    """The plan, if it was made already in order to check it."""


class _SharedFolder(pulumi.ComponentResource):
    _TYPE: str
    ready: list[Command]
    """What to wait for before using the folder."""

    def __init__(self, name: str, args: SharedFolderArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(self._TYPE, name, None, opts)
        if BY_KIND[args.volume.kind]._TYPE != self._TYPE:
            message = f"its volume is of kind {args.volume.kind}."
            raise pulumi.RunError(
                str(Problem(name, message, f"Use {BY_KIND[args.volume.kind].__name__}, or set kind."))
            )
        machines = {machine.host.name: machine for machine in args.machines}
        plan = args.layout or _plan(name, args)
        home = machines[plan.home.name]
        attached = self._attach(plan, machines)
        self.ready = [*attached.values()]
        for part, upload in plan.files:
            send = partial(uploads.send, plan.home, plan.volume.mount, upload)
            self.ready.append(home.keep(part, self, after=[attached[plan.home.name]], prepare=send))
        self.register_outputs({"mount": plan.volume.mount})

    def _attach(self, plan: Layout, machines: Mapping[str, Machine]) -> dict[str, Command]:
        raise NotImplementedError


def _plan(name: str, args: SharedFolderArgs) -> Layout:
    hosts = [machine.host for machine in args.machines]
    names, server = [host.name for host in hosts], args.volume.server
    if not hosts or (args.volume.kind == "samba" and server and server not in names):
        message = f"{server or 'its server'} is not one of the machines."
        raise pulumi.RunError(str(Problem(name, message, nearest(server or "", names, "machines"))))
    try:
        files = args.volume.files.items()
        found = [uploads.scan(to, hosts[0].root / Path(source).expanduser()) for to, source in files]
    except HostError as error:
        raise pulumi.RunError(str(Problem(f"{name}.files", error.message, error.remedy))) from None
    return layout.of(name, args.volume, hosts, args.packages, found)


class SambaShare(_SharedFolder):
    """Served by one of the hosts, and mounted on the rest."""

    _TYPE = "trainup:machines:SambaShare"

    def _attach(self, plan: Layout, machines: Mapping[str, Machine]) -> dict[str, Command]:
        server = plan.home.name
        share = machines[server].keep(plan.parts[server], self)
        login = None if plan.volume.password else commands.reply(share)
        mounts = {
            name: machine.keep(plan.parts[name], self, after=[share], derived=login)
            for name, machine in machines.items()
            if name != server
        }
        return {server: share, **mounts}


class MountedExport(_SharedFolder):
    """An SMB or NFS export that exists already. Only the mounts are ours."""

    _TYPE = "trainup:machines:MountedExport"

    def _attach(self, plan: Layout, machines: Mapping[str, Machine]) -> dict[str, Command]:
        return {name: each.keep(plan.parts[name], self) for name, each in machines.items()}


class SharedPath(_SharedFolder):
    """A path that every host has already, checked to be the same folder on all."""

    _TYPE = "trainup:machines:SharedPath"

    def _attach(self, plan: Layout, machines: Mapping[str, Machine]) -> dict[str, Command]:
        hosts, proofs = [machine.host for machine in machines.values()], plan.parts
        # An old word proves nothing: it may have been copied along with the data.
        afresh = not all(parts.verdict(host, proofs[host.name]).token for host in hosts)
        if afresh:
            proofs = layout.proofs(plan.name, plan.volume, hosts, plan.home)
        writer = plan.home.name
        written = machines[writer].keep(proofs[writer], self, afresh=afresh)
        read = {
            name: machine.keep(proofs[name], self, after=[written], afresh=afresh)
            for name, machine in machines.items()
            if name != writer
        }
        return {writer: written, **read}


BY_KIND: dict[str, type[_SharedFolder]] = {
    "samba": SambaShare,
    "smb": MountedExport,
    "nfs": MountedExport,
    "shared": SharedPath,
}
