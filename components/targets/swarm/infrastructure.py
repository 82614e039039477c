"""What a swarm adds to containers on hosts."""

from collections.abc import Iterator, Mapping

import pulumi

from ...machines import parts, setup
from ...machines.reach import Remote
from ...node.protocol import Json
from ...runs.lifecycle import Plan
from ...spec.problems import Problem
from ...volumes.sync import harm
from ..hosts import placement
from ..hosts.changes import HostsChanges
from ..hosts.infrastructure import HostsInfrastructure
from ..infrastructure import Deployment
from . import membership, services, stack_file
from .changes import SwarmChanges


class SwarmInfrastructure(HostsInfrastructure):
    def plan(self, plan: Plan) -> HostsChanges:
        stack, fleet = self.backend.stack, self.backend.fleet
        hosts, target = fleet.hosts, stack.settings.target
        if not hosts:
            return super().plan(plan)
        looks = services.look(hosts.values())
        members = membership.decide(looks, {name: host.facts.parts for name, host in hosts.items()}, target.managers)
        daemon = {
            name: membership.daemon(host.facts.gpus, target.gpu_resource, looks[name]["advertised"])
            for name, host in hosts.items()
        }

        def runtime(host: Remote) -> list[parts.Part]:
            engine = parts.docker(target.docker, target.packages, daemon[host.name])
            roster = [membership.roster(hosts, target, members)] if host.name == members.manager else []
            return [engine, *membership.gpus(host, target), membership.member(host, members), *roster]

        changes = SwarmChanges(membership=members, daemon=daemon, **vars(self._changes(plan, setup.of(fleet, runtime))))
        changes.problems += self._gpu_problems(plan, looks)
        for status in plan.undisturbed.values():
            if (manager := status.notes.manager or members.manager) not in target.hosts:
                changes.problems.append(harm(status, f"remove {manager}, the manager that holds its services"))
            elif moved := [host for host in status.notes.hosts if host in members.entering]:
                changes.problems.append(harm(status, f"make {', '.join(moved)} join the swarm anew"))
        if not members.roles and target.managers > 1:
            changes.warnings.append(Problem("target.managers", "it is not used: the swarm has managers of its own."))
        for run in {step.run.group: step.run for step in plan.steps.values() if step.starts}.values():
            if not changes.problems:
                changes.details[run.name] = {"services": stack_file.summary(stack, fleet, run)}
        return changes

    def declare(self, changes: HostsChanges, opts: pulumi.ResourceOptions) -> Deployment:
        from .resources import SwarmDeployment

        if not isinstance(changes, SwarmChanges):  # All hosts are abandoned.
            return super().declare(changes, opts)
        return SwarmDeployment(self.backend, self.previous, changes, opts)

    def _obstacle_to_coming_back(self, host: Remote) -> Json:
        """Docker needs no unit. But only systemd makes the folder of the GPUs' claims at boot."""
        return super()._obstacle_to_coming_back(host) if host.facts.gpus else {"why": None}

    def _gpu_problems(self, plan: Plan, looks: Mapping[str, Json]) -> Iterator[Problem]:
        hosts, target = self.backend.fleet.hosts, self.backend.stack.settings.target
        for name, host in hosts.items():
            before = host.facts.parts.get("docker", {}).get("request", {}).get("settings", {})
            ours = before.get("node-generic-resources", [])
            yield from membership.other_names(name, target.gpu_resource, looks[name]["advertised"], ours)
        jobs = [step.run.job for step in plan.steps.values() if step.starts]
        needed = [
            name
            for name, host in hosts.items()
            if (present := len(host.facts.gpus))
            and any(placement.gpus_taken(job, present) and name in (job.hosts or hosts) for job in jobs)
        ]
        if needed:
            yield from membership.unfit_for_gpus(looks, needed)
