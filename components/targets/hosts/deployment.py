"""The resources of an `up` on hosts: the hosts as one component, and one command on each of a run's hosts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pulumi
from pulumi import ResourceOptions
from pulumi_command.remote import Command

from ...deferred import after
from ...machines import commands, volumes
from ...machines.fleet import StoredCommand, stored_commands
from ...machines.machine import DockerEngine, DockerEngineArgs, Machine, MachineArgs, PythonRuntime, PythonRuntimeArgs
from ...machines.reach import Remote, on_each
from ...machines.setup import Setup
from ...node.protocol import Json
from ...node.provision.runs import LAUNCH_ID
from ...runs.lifecycle import Step
from ...runs.status import RunStatus
from ...spec.problems import Problem, Refusal
from ..backend import Resources
from ..infrastructure import Deployment
from . import history, images, placement, requests, staging
from .backend import HostsBackend
from .placement import HostCapacity, gpus_taken
from .staging import Launch


class Hosts(pulumi.ComponentResource):
    """Hosts that are ready for jobs: each with its runtime, and all with the volumes."""

    def __init__(
        self, setup: Setup, in_containers: bool, stored: Sequence[StoredCommand], daemon: Json, opts: ResourceOptions
    ) -> None:
        """Abandoned hosts need what is `stored` of them. `daemon` has further settings for each daemon.json."""
        super().__init__("trainup:hosts:Hosts", "hosts", None, opts)
        fleet, settings, inside = setup.fleet, setup.fleet.settings, ResourceOptions(parent=self)
        self.machines = {host: Machine(host, MachineArgs(remote), inside) for host, remote in fleet.hosts.items()}
        self.runtimes: dict[str, Command] = {}
        for host, machine in self.machines.items():
            on_it = ResourceOptions(parent=machine)
            if in_containers:
                engine = DockerEngineArgs(machine, settings.docker, settings.packages, daemon.get(host, {}))
                self.runtimes[host] = DockerEngine(host, engine, on_it).ready
            else:
                self.runtimes[host] = PythonRuntime(host, PythonRuntimeArgs(machine, settings.packages), on_it).ready
        self._volumes: list[Command] = []
        for volume, layout in setup.layouts.items():
            folder = volumes.SharedFolderArgs(list(self.machines.values()), layout.volume, settings.packages, layout)
            self._volumes += volumes.BY_KIND[layout.volume.kind](volume, folder, inside).ready
        for host in fleet.abandoned:
            commands.abandon(host, [each for each in stored if each.host == host], inside)
        self.register_outputs({})

    def needed_on(self, hosts: Sequence[str]) -> list[Command]:
        own = [each for host in hosts for each in (self.machines[host].agent, self.runtimes[host])]
        return [*own, *self._volumes]


class HostsDeployment(Deployment):
    def __init__(
        self,
        backend: HostsBackend,
        previous: Resources,
        setup: Setup,
        opts: ResourceOptions,
        daemon: Mapping[str, Json] | None = None,
    ) -> None:
        self._backend, self._fleet, self._settings, self._setup = backend, backend.fleet, backend.stack.settings, setup
        self._stored = stored_commands(previous)
        self._launches: list[staging.Launch] = []
        self._hosts = Hosts(setup, self._settings.target.runtime == "docker", self._stored, dict(daemon or {}), opts)
        self.volumes = self._hosts.needed_on(())

    def start(self, step: Step, opts: ResourceOptions) -> pulumi.Output[Any]:
        fleet, warnings = self._fleet, list[Problem]()
        self._keep_the_abandoned_out(step.latest)
        names = placement.place(step, fleet, _capacities(fleet.hosts, self._backend.list().latest, self._launches))
        volume = placement.resumed_volume(step, fleet.volumes) or fleet.output_volume
        served = (each.home for each in self._setup.layouts.values() if each.volume is volume)
        server = next(served) if placement.has_server(fleet, volume) else None
        hosts = [fleet.hosts[name] for name in names]
        launch = staging.Launch(step, hosts, history.new_launch_id(step.run), volume, server)
        self._launches.append(launch)

        def stage() -> None:
            if self._settings.target.runtime == "docker" and step.run.is_loaded(self._settings.mirrors):
                images.load(step.run, hosts, pulumi.log.info)
            run = step.run.with_files(self._backend.list().files if step.run.job.named_volumes else {})
            self._stage(replace(launch, step=replace(step, run=run)), warnings.append)

        def report(refused: Refusal | None) -> Refusal | pulumi.Output[Refusal | None]:
            for warning in warnings:
                pulumi.log.warn(str(warning))
            return refused or after(started, lambda: self._release_if_failed(step.run.name))

        staged = after(self._needed_on(names), stage)
        started = self._commands(step, names, launch.id, opts, staged)
        return staged.apply(report)

    def keep(self, step: Step, opts: ResourceOptions) -> None:
        latest = step.latest
        assert latest
        self._keep_the_abandoned_out(latest)
        # Of a damaged record, only the state knows the hosts and the launch id.
        stored = [each for each in self._stored if each.thing == history.RUN + latest.job and latest.is_damaged]
        if names := [
            name for name in [each.host for each in stored] or latest.notes.hosts if name in self._fleet.hosts
        ]:
            self._commands(step, names, stored[0].triggers[1] if stored else latest.notes.launch_id, opts)

    def _keep_the_abandoned_out(self, status: RunStatus | None) -> None:
        """Such a host may boot again, or never have stopped. Its node learns from the volume that its run is over."""
        if status and status.has_lost_a_host and status.cwd and not pulumi.runtime.is_dry_run():
            about: Json = {"cwd": status.cwd, LAUNCH_ID: status.notes.launch_id}
            on_each([*self._fleet.hosts.values()][:1], lambda host: host.call("runs.leave_word", **about))

    def _needed_on(self, hosts: Sequence[str]) -> list[Command]:
        return self._hosts.needed_on(hosts)

    def _stage(self, launch: staging.Launch, warn: Callable[[Problem], None]) -> None:
        placed, containers = staging.prepare(launch, self._settings, warn)
        staging.stage(launch, requests.launch_requests(launch.step.run, self._backend.stack, placed), containers)

    def _commands(
        self,
        step: Step,
        hosts: Sequence[str],
        launch_id: str,
        opts: ResourceOptions,
        staged: pulumi.Output[Any] | None = None,
    ) -> list[Command]:
        """One command on each host. It starts what waits there under the launch id, and its deletion closes that run.

        Without `staged` the run exists already, and what its commands were once given stays as it is.
        """
        fields: Mapping[str, Any] = {"job": step.run.name, LAUNCH_ID: launch_id, "secrets": step.run.secrets}
        ours = ResourceOptions(depends_on=self._hosts.needed_on(hosts), ignore_changes=[] if staged else ["stdin"])
        return [
            commands.command(
                f"{history.RUN}{step.run.name}",
                self._fleet.hosts[host],
                staged.apply(lambda _: dict(fields)) if staged else dict(fields),
                ResourceOptions.merge(opts, ours),
                create="start-run",
                delete="close-run",
                triggers=[launch_id],
            )
            for host in hosts
        ]

    def _release_if_failed(self, job: str) -> None:
        """A node that was refused its GPUs may be gone before the others call, and they would keep theirs in vain."""
        status = self._backend.list().latest.get(job)
        if status and status.state == "failed" and not status.attempt:
            self._backend.stop(status)


def _capacities(
    hosts: Mapping[str, Remote], statuses: Mapping[str, RunStatus], placed: Sequence[Launch]
) -> dict[str, HostCapacity]:
    """Runs that this `up` has placed count from then on, though they may start minutes later."""
    held = on_each((host for host in hosts.values() if host.facts.gpus), staging.gpu_holders)
    begun = {status.notes.launch_id for status in statuses.values() if status.notes.launch_id}
    capacities = {}
    for name, host in hosts.items():
        gpus, answer = len(host.facts.gpus), held.get(name)
        coming = [each.step.run.job for each in placed if host in each.hosts and each.id not in begun]
        going = [each for each in statuses.values() if not each.ended and name in each.notes.hosts]
        unclaimed = answer["holders"].count(None) if isinstance(answer, dict) else 0
        promised = sum(gpus_taken(job, gpus) for job in coming)
        capacities[name] = HostCapacity(gpus, max(0, unclaimed - promised), len(coming) + len(going))
    return capacities
