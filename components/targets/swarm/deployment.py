"""The `swarm` target: what it adds to containers on hosts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ...machines import parts as machine_parts
from ...machines.parts import Part
from ...machines.reach import Remote
from ...node.provision.system import Json
from ...runs.lifecycle import Plan, Step
from ...runs.run import Run
from ...runs.status import RunStatus
from ...spec.problems import Problem
from ..base import Resources
from ..hosts import placement, records, staging
from ..hosts.runtimes import DockerTarget
from . import membership, parts, render, services

if TYPE_CHECKING:
    import pulumi
    from pulumi_command.remote import Command

    from .resources import SwarmCluster


class SwarmTarget(DockerTarget):
    _looks: Mapping[str, Json]
    _membership: membership.Membership
    _swarm: SwarmCluster

    def render(self, runs: Mapping[str, Run]) -> str:
        return render.render(self._fleet, self.stack.settings, runs)

    def _daemon(self, host: Remote) -> Mapping[str, object]:
        return parts.daemon(host.facts.gpus, self._settings.gpu_resource, self._looks[host.name]["advertised"])

    def _parts(self, host: Remote) -> Sequence[Part]:
        engine = machine_parts.docker(self._settings.docker, self._settings.packages, self._daemon(host))
        wanted = [engine, *parts.gpus(host, self._settings), parts.member(host, self._membership)]
        if host.name == self._membership.manager:
            wanted.append(parts.roster(self._fleet.hosts, self._settings, self._membership))
        return wanted

    def check(self, plan: Plan, previous: Resources) -> Iterator[Problem]:
        hosts = self._fleet.hosts
        self._looks = services.look(hosts.values())
        if hosts:
            kept = {name: host.facts.parts for name, host in hosts.items()}
            self._membership = membership.decide(self._looks, kept, self._settings.managers)
        yield from super().check(plan, previous)
        yield from self._gpu_problems(plan)
        for name, status in plan.undisturbed.items():
            if status.native and (harm := self._harm(status)):
                message = f"it is {status.state}, and this `up` would {harm}."
                yield Problem(f"jobs.{name}", message, f"Wait for it to end, or run `trainup stop {name}`.")
        if hosts and not self._membership.roles and self._settings.managers > 1:
            self._warnings.append(Problem("target.managers", "it is not used: the swarm has managers of its own."))

    def _gpu_problems(self, plan: Plan) -> Iterator[Problem]:
        hosts = self._fleet.hosts
        for name, host in hosts.items():
            before = host.facts.parts.get("docker", {}).get("request", {}).get("settings", {})
            ours = before.get("node-generic-resources", [])
            yield from parts.other_names(name, self._settings.gpu_resource, self._looks[name]["advertised"], ours)
        jobs = [step.run.job for step in plan.steps.values() if step.starts]
        needed = [
            name
            for name, host in hosts.items()
            if (present := len(host.facts.gpus))
            and any(placement.gpus_taken(job, present) and name in (job.hosts or hosts) for job in jobs)
        ]
        if needed:
            yield from parts.unfit_for_gpus(self._looks, needed)

    def _manager_of(self, status: RunStatus) -> str:
        return self._membership.manager if status.is_damaged else str(status.native["notes"]["manager"])

    def _harm(self, status: RunStatus) -> str | None:
        manager = self._manager_of(status)
        if manager not in self._settings.hosts:
            return f"remove {manager}, the manager that holds its services"
        moved = [host for host in records.placed_on(status) if host in self._membership.entering]
        return f"make {', '.join(moved)} join the swarm anew" if moved else None

    def declare(self, plan: Plan, opts: pulumi.ResourceOptions) -> None:
        from .resources import SwarmCluster, SwarmClusterArgs

        super().declare(plan, opts)
        if self._fleet.hosts:
            args = SwarmClusterArgs(self._hosts.machines, self._hosts.runtimes, self._settings, self._membership)
            self._swarm = SwarmCluster("swarm", args, opts)

    def _needed_on(self, hosts: Sequence[str]) -> list[Command]:
        return [*super()._needed_on(hosts), self._swarm.ready]

    def _stage(self, launch: staging.Launch, warn: Callable[[Problem], None]) -> None:
        def deploy(orders: Mapping[str, Json]) -> None:
            services.deploy(launch, orders, self._fleet.hosts[self._membership.manager], self._settings)

        for problem in self._swarm.ports.before_a_run(launch.hosts, self._membership.ours):
            warn(problem)
        staging.stage(launch, self.stack.settings, warn, deploy)

    def _hold(
        self,
        step: Step,
        hosts: Sequence[str],
        ticket: str,
        opts: pulumi.ResourceOptions,
        staged: pulumi.Output[Any] | None = None,
    ) -> list[Command]:
        import pulumi

        manager = self._manager_of(step.latest) if step.latest and not staged else self._membership.manager
        if manager in self._fleet.hosts:
            # Updated, not replaced: Pulumi 3.125 corrupts its state when it resumes a killed replacement of
            # something that others depend on. The next run's deployment removes the earlier services.
            in_place = pulumi.ResourceOptions.merge(opts, pulumi.ResourceOptions(ignore_changes=["triggers"]))
            owner = self._swarm.own_services(step.run.name, ticket, manager, in_place)
            # So the run is stopped, with its time to checkpoint, before its containers go.
            opts = pulumi.ResourceOptions.merge(opts, pulumi.ResourceOptions(depends_on=[owner]))
        return super()._hold(step, hosts, ticket, opts, staged)
