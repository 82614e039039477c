"""The resources of an `up` on a swarm: the swarm as a component, and the command that owns a run's services."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pulumi
from pulumi_command.remote import Command

from ...deferred import after
from ...machines import commands, parts
from ...machines.machine import DockerEngine, DockerEngineArgs, Machine
from ...machines.parts import Part
from ...machines.reach import Remote, ask
from ...node.protocol import Json, LaunchRequest
from ...node.provision import swarm_gpus
from ...runs.lifecycle import Step
from ...runs.status import RunStatus
from ...spec.parsing import parse
from ...spec.problems import Problem, Refusal
from ...spec.swarm import Target
from ..backend import Resources
from ..hosts import requests, staging
from ..hosts.backend import HostsBackend
from ..hosts.deployment import HostsDeployment
from ..hosts.queueing import Errand
from ..infrastructure import Trials
from . import membership, ports, services, stack_file
from .changes import SwarmChanges
from .membership import Membership


@dataclass(frozen=True)
class SwarmClusterArgs:
    machines: Mapping[str, Machine]
    engines: Mapping[str, Command] | None = None
    """What makes Docker ready on each. By default the swarm sets Docker up itself, with the GPUs advertised."""
    settings: Target | Mapping[str, Any] = field(default_factory=dict)
    """Or the keys of a swarm's `trainup:target`, which need no `hosts`."""
    membership: Membership | None = None
    """By default it is decided from a look at the hosts."""


def _settings(name: str, args: SwarmClusterArgs) -> Target:
    if isinstance(args.settings, Target):
        return args.settings
    own = args.settings.get("hosts") or {}
    hosts = {host: {"address": each.host.settings.address, **own.get(host, {})} for host, each in args.machines.items()}
    parsed = parse({"target": {**args.settings, "kind": "swarm", "hosts": hosts}})
    if parsed.problems:
        raise pulumi.RunError(f"{name}: {Refusal(parsed.problems)}")
    settings: Target = parsed.settings.target
    return settings


class SwarmCluster(pulumi.ComponentResource):
    """Joins the hosts in one swarm: the one that some of them are in, or else a new one."""

    def __init__(self, name: str, args: SwarmClusterArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("trainup:swarm:SwarmCluster", name, None, opts)
        self._args, self._settings = args, _settings(name, args)
        self._hosts = {host: machine.host for host, machine in args.machines.items()}
        try:
            looks = {} if args.membership and args.engines else services.look(self._hosts.values())
            kept = {host: remote.facts.parts for host, remote in self._hosts.items()}
            self._membership = args.membership or membership.decide(looks, kept, self._settings.managers)
        except Refusal as refused:
            raise pulumi.RunError(str(refused)) from None
        self._engines = args.engines or {host: self._engine(host, look) for host, look in looks.items()}
        self._manager = self._hosts[self._membership.manager]
        first = self._member(self._manager, [])
        members = [first, *(self._member(host, [first]) for host in self._hosts.values() if host is not self._manager)]
        roster = membership.roster(self._hosts, self._settings, self._membership)
        is_due = bool(self._membership.entering) or not parts.verdict(self._manager, roster).token
        self.ready = self._keep(self._manager, roster, members, self._ids if is_due else None)
        self.ports = ports.Findings(self._manager, encrypted=self._settings.network.encrypted)
        if self._membership.entering:
            self._try_ports()
        self.register_outputs({})

    def _engine(self, host: str, look: Json) -> Command:
        machine, settings = self._args.machines[host], self._settings
        if trouble := machine.host.facts.gpu_trouble:  # or Docker would be restarted without its GPUs
            raise pulumi.RunError(str(Problem(host, *trouble)))
        daemon = membership.daemon(machine.host.facts.gpus, settings.gpu_resource, look["advertised"])
        args = DockerEngineArgs(machine, settings.docker, settings.packages, daemon)
        return DockerEngine(host, args, pulumi.ResourceOptions(parent=machine)).ready

    def _try_ports(self) -> None:
        found: list[Problem] = []

        def warn(_: object) -> None:
            for problem in found:
                pulumi.log.warn(str(problem))

        hosts = list(self._hosts.values())
        after([self.ready], lambda: found.extend(self.ports.news(self.ports.among(hosts)))).apply(warn)

    def _member(self, host: Remote, after: Sequence[Command]) -> Command:
        engine, machine = self._engines[host.name], self._args.machines[host.name]
        gpus = [machine.keep(part, self, after=[engine]) for part in membership.gpus(host, self._settings)]
        note = (lambda: self._invitation(host)) if host.name in self._membership.entering else None
        return self._keep(host, membership.member(host, self._membership), [engine, *gpus, *after], note)

    def _keep(self, host: Remote, part: Part, after: Sequence[Command], note: Callable[[], Json] | None) -> Command:
        """With a `note`, the part is applied afresh, and finds that on its host."""

        def leave_note() -> None:
            assert note
            content = note()
            secrets = {"token": content.pop("token")} if "token" in content else {}
            host.call("swarm_services.leave_note", name=membership.note_name(part.name), note=content, secrets=secrets)

        machine = self._args.machines[host.name]
        noted = commands.once_ready([machine.agent, *after], host, leave_note) if note else None
        return machine.keep(part, self, after=after, derived=noted, afresh=note is not None)

    def _invitation(self, host: Remote) -> Json:
        own = {"address": host.address, "anew": host.name in self._membership.anew}
        if host is self._manager:
            return {**own, "manager": None}
        look = self._manager.call("swarm_services.look")
        endpoint = look["managers"][look["id"]]
        address = endpoint.rpartition(":")[0].strip("[]")
        return {**own, "manager": address, "endpoint": endpoint, **self._manager.call("swarm_services.token")}

    def _ids(self) -> Json:
        return {"ids": {name: host.call("swarm_services.look").get("id") for name, host in self._hosts.items()}}

    def own_services(self, job: str, launch_id: str, manager: str, opts: pulumi.ResourceOptions) -> Command:
        """Its deletion removes the services and the network of that execution."""
        return commands.command(
            f"services.{job}",
            self._hosts[manager],
            {"name": stack_file.name(job, launch_id)},
            pulumi.ResourceOptions.merge(opts, pulumi.ResourceOptions(depends_on=[self.ready])),
            create="own-services",
            delete="remove-services",
            triggers=[launch_id],
        )


class SwarmDeployment(HostsDeployment):
    """Starts runs as on hosts, but the swarm starts the containers."""

    def __init__(
        self, backend: HostsBackend, previous: Resources, changes: SwarmChanges, opts: pulumi.ResourceOptions
    ) -> None:
        super().__init__(backend, previous, changes, opts, changes.daemon)
        self._membership, self._manager = changes.membership, self._fleet.hosts[changes.membership.manager]
        self._gpu_variable = swarm_gpus.variable(self._settings.target.gpu_resource)
        self._prepared: dict[tuple[str, ...], list[services.Prepared]] = {}
        args = SwarmClusterArgs(self._hosts.machines, self._hosts.runtimes, self._settings.target, self._membership)
        self._swarm = SwarmCluster("swarm", args, opts)

    def _needed_on(self, hosts: Sequence[str]) -> list[Command]:
        return [*super()._needed_on(hosts), self._swarm.ready]

    def _fetch(self, launch: staging.Launch, warn: Callable[[Problem], None]) -> staging.Fetched:
        for problem in self._swarm.ports.before_a_run(launch.hosts, self._membership.ours):
            warn(problem)
        return super()._fetch(launch, warn)

    def _requests(
        self, launch: staging.Launch, placed: requests.Placement, containers: Mapping[str, Json]
    ) -> tuple[list[LaunchRequest], list[Errand], bool]:
        """A service holds its GPUs from the start, so that of a run which has to wait is deployed only in its turn."""
        run, manager = launch.step.run, self._manager
        wanted = stack_file.launch_requests(run, self._backend.stack, replace(placed, manager=manager.name))
        if (key := (run.group, *launch.assignment.hosts)) not in self._prepared:
            self._prepared[key] = services.prepare(launch, wanted, containers)
        order = services.order(launch, wanted, containers, self._prepared[key], manager, self._settings.target)
        waits = launch.waits_for_jobs or (launch.takes_gpus and (run.sweep or not launch.assignment.finds_gpus))
        if not waits and services.deploy(run.name, order, manager):
            return wanted, [], False
        if launch.step.latest and not run.sweep:
            ask(manager, "swarm_services.remove_labelled", labels=order["labels"])
        return wanted, [Errand(manager, "services", "swarm_services.deploy_due", order, "swarm_services.remove")], True

    def _close(self, status: RunStatus) -> None:
        super()._close(status)
        labels = stack_file.selector(self._fleet.stack, job=status.job)
        ask(self._manager, "swarm_services.remove_labelled", labels=labels)

    def _owners(self, trials: Trials, hosts: Sequence[str], opts: pulumi.ResourceOptions) -> list[Command]:
        # On another manager it would be a new resource, and the old one's deletion would end the running trials.
        earlier = (self._fleet.hosts.get(each.notes.manager or "") for each in trials.kept if not each.ended)
        owner = commands.command(
            f"services-of-trials.{trials.sweep}",
            next(filter(None, earlier), self._manager),
            {"labels": stack_file.selector(self._fleet.stack, sweep=trials.sweep)},
            pulumi.ResourceOptions.merge(opts, pulumi.ResourceOptions(depends_on=[self._swarm.ready])),
            create="own-services",
            delete="remove-labelled-services",
        )
        after_it = pulumi.ResourceOptions.merge(opts, pulumi.ResourceOptions(depends_on=[owner]))
        return [owner, *super()._owners(trials, hosts, after_it)]

    def _commands(
        self,
        step: Step,
        hosts: Sequence[str],
        launch_id: str,
        opts: pulumi.ResourceOptions,
        staged: pulumi.Output[Any] | None = None,
    ) -> list[Command]:
        manager = (not staged and step.latest and step.latest.notes.manager) or self._membership.manager
        if manager in self._fleet.hosts:
            # Updated, not replaced: Pulumi 3.125 corrupts its state when it resumes a killed replacement of
            # something that others depend on. The next run's deployment removes the earlier services.
            in_place = pulumi.ResourceOptions.merge(opts, pulumi.ResourceOptions(ignore_changes=["triggers"]))
            owner = self._swarm.own_services(step.run.name, launch_id, manager, in_place)
            # So the run is stopped, with its time to checkpoint, before its containers go.
            opts = pulumi.ResourceOptions.merge(opts, pulumi.ResourceOptions(depends_on=[owner]))
        return super()._commands(step, hosts, launch_id, opts, staged)
