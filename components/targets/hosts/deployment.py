"""The resources of an `up` on hosts: the hosts as one component, and one command on each of a run's hosts."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pulumi
from pulumi import ResourceOptions
from pulumi_command.remote import Command

from ...deferred import after
from ...machines import commands, volumes
from ...machines.fleet import stored_commands
from ...machines.machine import DockerEngine, DockerEngineArgs, Machine, MachineArgs, PythonRuntime, PythonRuntimeArgs
from ...machines.reach import Remote, ask_all, on_each
from ...machines.setup import Setup
from ...node.protocol import Json, LaunchRequest
from ...node.provision.runs import LAUNCH_ID
from ...runs.lifecycle import Step
from ...runs.status import RunStatus
from ...spec.problems import Problem, Refusal
from ..backend import Resources
from ..infrastructure import Deployment, Trials
from . import history, images, placement, requests, staging
from .backend import HostsBackend
from .changes import HostsChanges
from .queueing import Errand, Queues
from .staging import Launch


class Hosts(pulumi.ComponentResource):
    """Hosts that are ready for jobs: each with its runtime, and all with the volumes."""

    def __init__(
        self, setup: Setup, in_containers: bool, previous: Resources, daemon: Json, opts: ResourceOptions
    ) -> None:
        """`daemon` has further settings for each daemon.json."""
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
            folder = volumes.SharedFolderArgs(
                list(self.machines.values()), layout.volume, settings.packages, layout, previous
            )
            self._volumes += volumes.BY_KIND[layout.volume.kind](volume, folder, inside).ready
        for host in fleet.abandoned:
            commands.abandon(host, [each for each in stored_commands(previous) if each.host == host], inside)
        self.register_outputs({})

    def needed_on(self, hosts: Sequence[str]) -> list[Command]:
        own = [each for host in hosts for each in (self.machines[host].agent, self.runtimes[host])]
        return [*own, *self._volumes]


class HostsDeployment(Deployment):
    _gpu_variable: str | None = None
    """Where a swarm has the containers, the one in which it names their GPUs."""

    def __init__(
        self,
        backend: HostsBackend,
        previous: Resources,
        changes: HostsChanges,
        opts: ResourceOptions,
        daemon: Mapping[str, Json] | None = None,
    ) -> None:
        self._backend, self._fleet, self._settings = backend, backend.fleet, backend.stack.settings
        self._setup, self._assigned, self._hosts_of = changes.setup, changes.assigned, changes.hosts_of
        self._stored, self._queues = stored_commands(previous), Queues(self._fleet)
        in_containers = self._settings.target.runtime == "docker"
        self._hosts = Hosts(self._setup, in_containers, previous, dict(daemon or {}), opts)
        self.volumes = self._hosts.needed_on(())

    def start(self, step: Step, opts: ResourceOptions) -> pulumi.Output[Any]:
        launch, warnings = self._launch(step), list[Problem]()

        def report(refused: Refusal | None) -> Refusal | pulumi.Output[Refusal | None]:
            _warn(warnings)
            return refused or after(started, lambda: self._release_if_failed(step.run.name))

        names = launch.assignment.hosts
        staged = after(self._needed_on(names), lambda: list(self._stage_all([launch], warnings.append)))
        started = self._commands(step, names, launch.id, opts, staged)
        return staged.apply(report)

    def sweep(self, trials: Trials, opts: ResourceOptions) -> pulumi.Output[Any]:
        launches, warnings = [self._launch(step) for step in trials.starting], list[Problem]()
        for status in trials.kept:
            self._keep_the_abandoned_out(status)
        used = {name for each in launches for name in each.assignment.hosts}
        used.update(name for each in trials.kept for name in (*each.notes.hosts, *(each.native or ())))
        names = [name for name in self._fleet.hosts if name in used]

        def submit() -> None:
            replaced = (step.latest for step in trials.starting if step.latest and step.latest.open)
            for status in (*trials.leaving, *replaced):
                self._close(status)
            # An `up` that was killed may have reached only some hosts of a trial.
            for status in (each for each in trials.kept if not each.ended):
                self._start_trial(
                    status.job, status.notes.launch_id, set(status.notes.hosts) - set(status.native or ()), trials
                )
            for launch in self._stage_all(launches, warnings.append):
                self._start_trial(launch.step.run.name, launch.id, launch.assignment.hosts, trials)

        def report(refused: Refusal | None) -> Refusal | None:
            _warn(warnings)
            return refused

        return after([*self._needed_on(names), *self._owners(trials, names, opts)], submit).apply(report)

    def _owners(self, trials: Trials, hosts: Sequence[str], opts: ResourceOptions) -> list[Command]:
        """One command on each host, whose deletion closes the sweep's trials there."""
        opts = ResourceOptions.merge(opts, ResourceOptions(depends_on=self._hosts.needed_on(hosts)))
        thing, fields = history.SWEEP + trials.sweep, {"sweep": trials.sweep}
        return [
            commands.command(thing, self._fleet.hosts[host], fields, opts, create="own-sweep", delete="close-sweep")
            for host in hosts
        ]

    def _start_trial(self, job: str, launch_id: str, hosts: Iterable[str], trials: Trials) -> None:
        self._on(hosts, "starting.start", {"job": job, LAUNCH_ID: launch_id, "secrets": trials.secrets})

    def _close(self, status: RunStatus) -> None:
        self._on(status.native or (), "closing.close", {"job": status.job, LAUNCH_ID: status.notes.launch_id})

    def _on(self, hosts: Iterable[str], verb: str, fields: Json) -> None:
        def call(host: Remote) -> Json:
            with host.apart() as apart:
                return apart(verb, **fields)

        ask_all((self._fleet.hosts[name] for name in hosts if name in self._fleet.hosts), call)

    def _launch(self, step: Step) -> Launch:
        fleet, assigned = self._fleet, self._assigned[step.run.name]
        self._keep_the_abandoned_out(step.latest)
        volume = placement.resumed_volume(step, fleet.volumes) or fleet.output_volume
        served = (each.home for each in self._setup.layouts.values() if each.volume is volume)
        server = next(served) if placement.has_server(fleet, volume) else None
        hosts = [fleet.hosts[name] for name in assigned.hosts]
        return Launch(step, hosts, history.new_launch_id(step.run), volume, server, assigned)

    def _stage_all(self, launches: Sequence[Launch], warn: Callable[[Problem], None]) -> Iterator[Launch]:
        """One after the other. They have the same code and run in the same Python, which each host gets once."""
        settings, fetched, code_of = self._settings, dict[tuple[str, ...], staging.Fetched](), dict[str, str]()
        files = self._backend.list().files if any(each.step.run.job.named_volumes for each in launches) else {}
        for launch in launches:
            run, names = launch.step.run.with_files(files), tuple(launch.assignment.hosts)
            launch = replace(launch, step=replace(launch.step, run=run))
            if names not in fetched:
                fetched[names] = self._fetch(launch, warn)
            placed, containers = staging.prepare(launch, settings, fetched[names])
            wanted, errands, waits = self._requests(launch, placed, containers)
            errands = [*staging.link(launch, wanted[0]), *errands]
            self._queues.ask_for_word(run, launch.hosts, self._hosts_of)
            terms = self._queues.terms(launch.hosts, errands, wanted[0]) if waits else {}
            more = {
                name: {"container": containers.get(name), "queue": terms.get(name), "gpuVariable": self._gpu_variable}
                for name in names
            }
            staging.stage(launch, wanted, more, code_of)
            yield launch
            code_of |= dict.fromkeys(names, f"{run.name}/{launch.step.execution}") if run.snapshot else {}

    def _fetch(self, launch: Launch, warn: Callable[[Problem], None]) -> staging.Fetched:
        if self._settings.target.runtime == "docker" and launch.step.run.is_loaded(self._settings.mirrors):
            images.load(launch.step.run, launch.hosts, pulumi.log.info)
        return staging.fetch_all(launch, self._settings, warn)

    def _requests(
        self, launch: Launch, placed: requests.Placement, containers: Mapping[str, Json]
    ) -> tuple[list[LaunchRequest], list[Errand], bool]:
        """Also the errands, and whether it goes by way of the queues."""
        wanted = requests.launch_requests(launch.step.run, self._backend.stack, placed)
        return wanted, [], launch.waits_for_jobs or launch.takes_gpus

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
        status = self._backend.list(job).latest.get(job)
        if status and status.state == "failed" and not status.attempt:
            self._backend.stop(status)


def _warn(warnings: Iterable[Problem]) -> None:
    for warning in dict.fromkeys(warnings):
        pulumi.log.warn(str(warning))
