"""What an `up` finds on the hosts, and what it would change there."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import pulumi

from ...machines import parts, setup
from ...machines.errors import HostError
from ...machines.fleet import stored_commands
from ...machines.reach import Remote, ask_all, on_each
from ...machines.ssh.client import check_agent
from ...node import errors
from ...node.protocol import Json
from ...runs.lifecycle import Plan
from ...runs.run import Run
from ...spec.job import Job
from ...spec.problems import Problem, refusal, refuse_any
from ...volumes.sync import harm
from ..infrastructure import Deployment, Infrastructure, Observation
from . import assignment, history, placement, staging
from .assignment import Assigner
from .backend import HostsBackend
from .changes import HostsChanges
from .images import HostImages


class HostsInfrastructure(Infrastructure[HostsChanges]):
    backend: HostsBackend

    def observe(self, runs: Mapping[str, Run]) -> Observation:
        fleet, settings = self.backend.fleet, self.backend.stack.settings
        try:
            check_agent()
        except HostError as error:
            raise refusal("", error.message, error.remedy) from None
        fleet.start_listing()
        ask_all(fleet.hosts.values(), Remote.check_for_pulumi)
        refuse_any([*fleet.mix_ups(stored_commands(self.previous)), *fleet.exposed_keys()])
        listing = self.backend.list()
        queued = {host for each in listing.executions if each.is_waiting for host in each.native or ()}
        if queued and not pulumi.runtime.is_dry_run():
            on_each((fleet.hosts[name] for name in queued), lambda host: host.call("queueing.wake"))
            listing = self.backend.list()
        refuse_any([*listing.warnings, *history.stranded(self.previous, settings.target.hosts, listing.latest)])
        statuses = history.with_the_lost(self.previous, fleet, listing.latest)
        images = HostImages(fleet, settings.mirrors) if settings.target.runtime == "docker" else None
        return Observation(replace(listing, executions=list(statuses.values())), images)

    def plan(self, plan: Plan) -> HostsChanges:
        target = self.backend.stack.settings.target

        def runtime(host: Remote) -> list[parts.Part]:
            if target.runtime == "docker":
                return [parts.docker(target.docker, target.packages)]
            return [parts.python(host.settings.python, target.packages)]

        return self._changes(plan, setup.of(self.backend.fleet, runtime))

    def declare(self, changes: HostsChanges, opts: pulumi.ResourceOptions) -> Deployment:
        from .deployment import HostsDeployment

        return HostsDeployment(self.backend, self.previous, changes, opts)

    def _changes(self, plan: Plan, wanted: setup.Setup) -> HostsChanges:
        fleet, stack = self.backend.fleet, self.backend.stack
        changes = HostsChanges(setup=wanted, warnings=list(wanted.moved_volumes()))
        for name, layout in wanted.layouts.items():
            users = [job for job, each in stack.settings.jobs.items() if name in each.named_volumes]
            changes.copies_files |= any(upload.is_due for upload in layout.uploads)
            for difference in layout.differences():
                changes.problems += difference.obstacles(each for job, each in plan.undisturbed.items() if job in users)
                changes.warnings += difference.warnings
        changes.warnings += fleet.exposed_shares()
        changes.problems += [*history.lost_volumes(self.previous, wanted), *wanted.obstacles()]
        starting = [step.run.job for step in plan.steps.values() if step.starts]
        changes.problems += placement.gpu_troubles(fleet, starting, stack.settings.target.runtime == "docker")
        gpus = {name: len(host.facts.gpus) for name, host in fleet.hosts.items()}
        holders = on_each((host for host in fleet.hosts.values() if host.facts.gpus and starting), staging.gpu_holders)
        assigner = Assigner(fleet, stack.settings, plan, assignment.capacities(fleet, plan, holders))
        for name, steps in plan.groups.items():
            if any(step.starts for step in steps):
                changes.problems += (shortages := list(placement.shortages(name, steps[0].run.job, gpus, stack.name)))
                changes.warnings += self._remarks(steps[0].run)
                if not shortages:
                    assigner.assign(name, steps)
        changes.assigned, changes.kept_back = assigner.assigned, assigner.kept_back
        changes.hosts_of = {name: assigner.hosts_of(step) for name, step in plan.steps.items()}
        changes.problems += assigner.problems
        changes.warnings += self._not_coming_back([job for job in starting if job.restarts])
        for status in plan.undisturbed.values():
            for host, change in wanted.harm(status.notes.hosts):
                changes.problems.append(harm(status, f"{change} on {host}"))
        return changes

    def _not_coming_back(self, jobs: Sequence[Job]) -> Iterator[Problem]:
        hosts = self.backend.fleet.hosts
        asked = [host for name, host in hosts.items() if any(name in (job.hosts or hosts) for job in jobs)]
        reasons = {name: answer["why"] for name, answer in ask_all(asked, self._obstacle_to_coming_back).items()}
        for why in filter(None, dict.fromkeys(reasons.values())):
            names = errors.listing(name for name in reasons if reasons[name] == why)
            remedy = "After one, `trainup rerun JOB --resume` goes on from its checkpoint."
            yield Problem("target.hosts", f"a run does not survive a reboot of {names}: {why}.", remedy)

    def _obstacle_to_coming_back(self, host: Remote) -> Json:
        return host.call("units.obstacle")

    def _remarks(self, run: Run) -> Iterator[Problem]:
        fleet = self.backend.fleet
        if run.job.nodes > 1 and (run.job.restarts or run.job.resume) and not fleet.output_volume:
            message = "with no volume, each host has an output folder of its own, and lacks the others' checkpoints."
            yield Problem(f"jobs.{run.group}", message, "Add one under trainup:volumes.")
