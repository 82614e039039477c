"""The hosts' components, and the commands that hold a run open."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pulumi
from pulumi_command.remote import Command

from ...machines import commands, volumes
from ...machines.abandoned import AbandonedHost, AbandonedHostArgs
from ...machines.history import StoredCommand
from ...machines.machine import DockerEngine, DockerEngineArgs, Machine, MachineArgs, PythonRuntime, PythonRuntimeArgs
from ...machines.setup import Setup
from ...runs.run import Run
from ...spec.problems import Refusal
from .history import RUN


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
        for volume, plan in args.setup.layouts.items():
            folder = volumes.SharedFolderArgs(list(self.machines.values()), plan.volume, settings.packages, plan)
            self._volumes += volumes.BY_KIND[plan.volume.kind](volume, folder, inside).ready
        for host in fleet.abandoned:
            AbandonedHost(host, AbandonedHostArgs([each for each in args.left if each.host == host]), inside)
        self.register_outputs({})

    def needed_on(self, hosts: Sequence[str]) -> list[Command]:
        own = [each for host in hosts for each in (self.machines[host].agent, self.runtimes[host])]
        return [*own, *self._volumes]

    def hold(
        self,
        run: Run,
        hosts: Sequence[str],
        ticket: str,
        opts: pulumi.ResourceOptions,
        staged: "pulumi.Output[Any] | None" = None,
    ) -> list[Command]:
        """One command on each host. It starts what waits there under the ticket, and its deletion closes that run.

        Without `staged` the run exists already, and what its commands were once given stays as it is.
        """
        fields: Mapping[str, Any] = {"job": run.name, "ticket": ticket, "secrets": dict(run.secret_env)}
        ours = pulumi.ResourceOptions(depends_on=self.needed_on(hosts), ignore_changes=[] if staged else ["stdin"])
        return [
            commands.command(
                f"{RUN}{run.name}",
                self.machines[host].host,
                staged.apply(lambda _: dict(fields)) if staged else dict(fields),
                pulumi.ResourceOptions.merge(opts, ours),
                create="start-run",
                delete="close-run",
                triggers=[ticket],
            )
            for host in hosts
        ]


def after(resources: Sequence[Command], work: Callable[[], object]) -> "pulumi.Output[Refusal | None]":
    """Do `work` in a thread once those commands have run, except in a preview. A refusal is the result."""

    async def do(_: object) -> Refusal | None:
        try:
            await asyncio.to_thread(work)
        except Refusal as refused:
            return refused
        return None

    if pulumi.runtime.is_dry_run():
        return pulumi.Output.from_input(None)
    return pulumi.Output.all(*(each.id for each in resources)).apply(do)
