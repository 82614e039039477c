"""One folder that every host sees at the same path."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pulumi
from pulumi_command.remote import Command

from .. import diffs, selection
from ..spec.machines import Packages, Volume
from ..spec.problems import Refusal, nearest, refusal, refuse_any
from ..volumes import sources, sync
from . import commands, parts, setup
from .fleet import COMMAND, resource_name
from .machine import Machine
from .setup import Layout
from .uploads import Upload


@dataclass(frozen=True)
class SharedFolderArgs:
    machines: Sequence[Machine]
    volume: Volume
    packages: Packages = field(default_factory=Packages)
    layout: Layout | None = None
    """If it was made and checked already."""
    previous: selection.Resources = ()
    """The stack's state, without which `--target` and `--exclude` do not hold back the files."""


class _SharedFolder(pulumi.ComponentResource):
    _TYPE: str
    ready: list[Command]
    """What to wait for before using the folder."""

    def __init__(self, name: str, args: SharedFolderArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        try:
            layout = args.layout or self._checked_layout(name, args)
        except Refusal as refused:
            raise pulumi.RunError(str(refused)) from None
        files = sources.joined({upload.place: upload.files for upload in layout.uploads})
        shown = diffs.inputs_of(args.volume, exclude_defaults=False, exclude={"files", "password", "size"})
        super().__init__(self._TYPE, name, shown | {"files": diffs.files(sources.digests(files))}, opts)
        machines = {machine.host.name: machine for machine in args.machines}
        home = machines.pop(layout.home.name)
        self.ready = self._attach(layout, home, machines)
        attached, attachment = self.ready[0], layout.parts[home.host.name].name
        due = [each for each in layout.uploads if each.is_due]
        due = [each for each in due if not self._is_left_out(name, attachment, each, args.previous)]

        def upload() -> None:
            if not parts.verdict(home.host, layout.parts[home.host.name]).token:
                for each in due:  # Another folder may be at that path by now.
                    each.survey()
            for warning in sync.apply(*(each.compare() for each in due)):
                if not layout.is_visible:
                    pulumi.log.warn(str(warning))

        uploaded = commands.once_ready([home.agent, attached], home.host, upload) if due else None
        self.ready += [home.keep(each.part, self, after=[attached], derived=uploaded) for each in layout.uploads]
        self.register_outputs({"mount": layout.volume.mount})

    def _is_left_out(self, name: str, attachment: str, upload: Upload, previous: selection.Resources) -> bool:
        """The program sends the files, and so has to know whether the engine will run their command."""
        stored = (each["urn"] for each in previous if each["type"] == self._TYPE)
        if not (folder := next((urn for urn in stored if urn.endswith(f"::{name}")), "")):
            return False
        prefix, home = f"{folder.removesuffix(f'::{name}')}${COMMAND}::", upload.host.name
        urn = prefix + resource_name(upload.part.name, home)
        # It is not in the state if its place is new.
        command = {"urn": urn, "parent": folder, "dependencies": [prefix + resource_name(attachment, home)]}
        return urn in selection.left_out(selection.engine_arguments(), [*previous, command])[0]

    def _checked_layout(self, name: str, args: SharedFolderArgs) -> Layout:
        kind, server, hosts = args.volume.kind, args.volume.server, [machine.host for machine in args.machines]
        if BY_KIND[kind]._TYPE != self._TYPE:
            raise refusal(name, f"its volume is of kind {kind}.", f"Use {BY_KIND[kind].__name__}, or set kind.")
        names = [host.name for host in hosts]
        if not hosts or (kind == "samba" and server and server not in names):
            message = f"{server or 'its server'} is not one of the machines."
            raise refusal(name, message, nearest(server or "", names, "machines"))
        layout = setup.layout_of(name, args.volume, hosts, args.packages)
        for difference in layout.differences():
            refuse_any(difference.conflicts)
            for warning in difference.warnings:
                pulumi.log.warn(str(warning))
        return layout

    def _attach(self, layout: Layout, home: Machine, others: Mapping[str, Machine]) -> list[Command]:
        """The home's command comes first."""
        return [each.keep(layout.parts[each.host.name], self) for each in (home, *others.values())]


class SambaShare(_SharedFolder):
    """Served by one of the hosts, and mounted on the rest."""

    _TYPE = "trainup:machines:SambaShare"

    def _attach(self, layout: Layout, home: Machine, others: Mapping[str, Machine]) -> list[Command]:
        share = home.keep(layout.parts[home.host.name], self)
        login = None if layout.volume.password else commands.reply(share)
        return [
            share,
            *(each.keep(layout.parts[name], self, after=[share], derived=login) for name, each in others.items()),
        ]


class MountedExport(_SharedFolder):
    """An SMB or NFS export that exists already. Only the mounts are ours."""

    _TYPE = "trainup:machines:MountedExport"


class SharedPath(_SharedFolder):
    """A path that every host has already, checked to be the same folder on all."""

    _TYPE = "trainup:machines:SharedPath"

    def _attach(self, layout: Layout, home: Machine, others: Mapping[str, Machine]) -> list[Command]:
        hosts = [each.host for each in (home, *others.values())]
        # An old word proves nothing: it may have been copied along with the data.
        afresh = not all(parts.verdict(host, layout.parts[host.name]).token for host in hosts)
        proofs = setup.proofs(layout.name, layout.volume, hosts, home.host) if afresh else layout.parts
        written = home.keep(proofs[home.host.name], self, afresh=afresh)
        return [
            written,
            *(each.keep(proofs[name], self, after=[written], afresh=afresh) for name, each in others.items()),
        ]


BY_KIND: dict[str, type[_SharedFolder]] = {
    "samba": SambaShare,
    "smb": MountedExport,
    "nfs": MountedExport,
    "shared": SharedPath,
}
