"""The hosts as one component."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pulumi
from pulumi_command.remote import Command

from ...machines import commands, volumes
from ...machines.history import StoredCommand
from ...machines.machine import DockerEngine, DockerEngineArgs, Machine, MachineArgs, PythonRuntime, PythonRuntimeArgs
from ...machines.setup import Setup


@dataclass(frozen=True)
class HostsArgs:
    setup: Setup
    docker: bool
    left: Sequence[StoredCommand] = ()
    """What the state holds from earlier; abandoned hosts need it."""
    daemon: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    """Further settings for daemon.json, by host."""


class Hosts(pulumi.ComponentResource):
    """Hosts that are ready for jobs: each with its runtime, and all with the volumes."""

    def __init__(self, name: str, args: HostsArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("trainup:hosts:Hosts", name, None, opts)
        fleet, inside = args.setup.fleet, pulumi.ResourceOptions(parent=self)
        settings = fleet.settings
        self.machines = {host: Machine(host, MachineArgs(remote), inside) for host, remote in fleet.hosts.items()}
        self.runtimes: dict[str, Command] = {}
        for host, machine in self.machines.items():
            on_it = pulumi.ResourceOptions(parent=machine)
            if args.docker:
                engine = DockerEngineArgs(machine, settings.docker, settings.packages, args.daemon.get(host, {}))
                self.runtimes[host] = DockerEngine(host, engine, on_it).ready
            else:
                self.runtimes[host] = PythonRuntime(host, PythonRuntimeArgs(machine, settings.packages), on_it).ready
        self._volumes: list[Command] = []
        for volume, layout in args.setup.layouts.items():
            folder = volumes.SharedFolderArgs(list(self.machines.values()), layout.volume, settings.packages, layout)
            self._volumes += volumes.BY_KIND[layout.volume.kind](volume, folder, inside).ready
        for host in fleet.abandoned:
            commands.abandon(host, [each for each in args.left if each.host == host], inside)
        self.register_outputs({})

    def needed_on(self, hosts: Sequence[str]) -> list[Command]:
        own = [each for host in hosts for each in (self.machines[host].agent, self.runtimes[host])]
        return [*own, *self._volumes]
