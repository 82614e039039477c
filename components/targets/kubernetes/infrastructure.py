"""What an `up` finds on a cluster, what it would change there, and the resources that do it."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pulumi
from pulumi import CustomResource, Output, ResourceOptions

from ...images.references import canonical_registry
from ...runs.lifecycle import Plan, Step
from ...runs.run import Run
from ...runs.status import RunStatus
from ...spec.problems import Problem, Refusal
from ..backend import Listing, Resources
from ..infrastructure import Changes, Deployment, Infrastructure, Observation, Trials
from . import submit
from .backend import KubernetesBackend
from .checks.permissions import may_have_a_waiter
from .kubectl import KubernetesError
from .objects import Object, containers, dig, merge
from .observe import records
from .observe.pods import NOT_ENDED
from .observe.records import Record
from .plan import harm, jobs, platform, runtimes, volumes
from .plan.images import ClusterImages, is_pinned_in
from .render.warden import WARDEN
from .resources import hooks
from .resources.cluster import KubernetesCluster, joined
from .resources.platform import declare_all
from .resources.volume import SharedVolume, VolumeArgs

# New at each start, so that Pulumi creates the workload even where its state has one of that name.
SUBMISSION = "trainup/submission"
_NO_ROLES = "you may not create Roles, ServiceAccounts and Jobs in its namespace"
_ASK = "`trainup doctor` lists the permissions to ask for."


@dataclass(kw_only=True)
class ClusterChanges(Changes):
    submissions: dict[str, jobs.Submission] = field(default_factory=dict)
    waiters: dict[str, Sequence[Object]] = field(default_factory=dict)
    """By job or sweep, those that are to be started: for new runs, or because theirs is gone."""
    hosts: tuple[str, ...] = ()
    """Those that jobs name."""
    helper: Object | None = None
    """For uploads, if a job starts or runs. Every job mounts every volume, so any job's will do."""
    has_jobs: bool = False


class KubernetesInfrastructure(Infrastructure[ClusterChanges]):
    backend: KubernetesBackend

    def __init__(self, backend: KubernetesBackend, previous: Resources) -> None:
        super().__init__(backend, previous)
        self._site, self._blueprint = backend.site, backend.blueprint
        self.images = ClusterImages(self._blueprint)

    def observe(self, runs: Mapping[str, Run]) -> Observation:
        harm.refuse_a_move(self._site, self.previous)
        harm.refuse_a_lost_kubeconfig(self._site, self.previous)
        listing = self.poll()
        executions = [self._given_up_if_mended(each, runs.get(each.job)) for each in listing.executions]
        return Observation(replace(listing, executions=executions), self.images)

    def poll(self) -> Listing:
        return self.backend.list() if pulumi.runtime.is_dry_run() else self.backend.list_and_note()

    def _given_up_if_mended(self, status: RunStatus, run: Run | None) -> RunStatus:
        """A run that cannot start has nothing to lose, so it holds no change back."""
        if status.stuck and (self._has_changed(run, status) if run else not status.sweep):
            return replace(status, state="stopped", open=False, stuck="")
        is_swept = status.open and status.state == "unknown" and status.run_id and status.native.ending
        if is_swept and pulumi.runtime.is_dry_run():
            # The `up` will learn from the volume how it ended. That it has ended is all that a preview needs.
            return replace(status, state="stopped")
        return status

    def _has_changed(self, run: Run, status: RunStatus) -> bool:
        unseen = [
            canonical_registry(each.server) for each in self.backend.stack.settings.registries if not each.look_up
        ]
        is_unpinned = "@" not in (run.job.image or "") and is_pinned_in(status.native.workload, unseen)
        return is_unpinned or jobs.recipe(self._site, run) != status.native.recipe

    def plan(self, plan: Plan) -> ClusterChanges:
        site, blueprint = self._site, self._blueprint
        changes = ClusterChanges(**vars(harm.of_uploads(site, blueprint.volumes, plan.undisturbed, self.previous)))
        changes.hosts = tuple(sorted({host for step in plan.steps.values() for host in step.run.job.hosts}))
        changes.has_jobs = bool(plan.steps)
        unplanned = _refusals(lambda: (blueprint.installations, blueprint.runtimes))
        starting = [] if unplanned else [step for step in plan.steps.values() if step.starts]
        changes.problems += [*unplanned, *harm.to_running_jobs(site, plan.undisturbed)]
        for name, volume in blueprint.volumes.items():
            changes.problems += _refusals(volumes.objects, site, name, volume)
            changes.problems += volumes.sharing_problems(site, name, volume, [step.run for step in starting])
            changes.warnings += volumes.warnings(site, name, volume)
        for name, steps in {} if unplanned else plan.groups.items():
            changes.problems += _refusals(self._plan_group, name, steps, plan, changes)
        made = [each.record for each in changes.submissions.values()]
        made += [step.latest.native for step in plan.steps.values() if step.latest and not step.latest.ended]
        changes.helper = next((jobs.helper_like(site, each.helper["spec"]) for each in made if each.helper), None)
        if not changes.problems:
            changes.warnings += [*platform.warnings(site), *runtimes.topology_warnings(site, blueprint.runtimes)]
        for step in starting if blueprint.output is None else ():
            if step.run.job.named_jobs:
                message = f"it names a folder of {step.run.job.named_jobs[0]}, but they would share no disk."
                changes.problems.append(
                    Problem(f"jobs.{step.run.group}", message, "Add a volume under trainup:volumes.")
                )
            elif step.run.job.keep_output:
                message = "the stack has no volume to write to, so all that this job saves would go with its pods."
                remedy = "Add one under trainup:volumes. If the job saves nothing of value, set keepOutput: false."
                changes.problems.append(Problem(f"jobs.{step.run.group}", message, remedy))
        return changes

    @cached_property
    def _may_wait(self) -> bool:
        return may_have_a_waiter(self._site)

    @cached_property
    def _files_on_claims(self) -> Mapping[str, str]:
        return self.backend.list().files

    def _plan_group(self, name: str, steps: Sequence[Step], plan: Plan, changes: ClusterChanges) -> None:
        starting, job = [step for step in steps if step.starts], steps[0].run.job
        earlier = (plan.steps[each] for step in starting for each in step.run.provenance.after)
        waits = any(each.starts or not (each.latest and each.latest.ended) for each in earlier)
        is_held = bool(starting and (waits or steps[0].run.sweep) and self._may_wait)
        if starting and job.parallel and not is_held:
            raise KubernetesError(f"jobs.{name}.parallel", f"it takes a waiter in the cluster, and {_NO_ROLES}.", _ASK)
        if waits and not is_held:
            changes.kept_back[name] = _NO_ROLES, _ASK
        made = [self.submission(step, is_held=is_held) for step in starting]
        self._site.survey.look_up([each.record.workload for each in made])
        for step, submission in zip(starting, made, strict=True):
            self._plan_submission(step, submission, changes)
        held = (each.latest for each in steps if each.latest and each.latest.is_waiting and each.latest.native.terms)
        if is_held:
            changes.waiters[name] = made[0].waiter
        elif any(not each.native.submitted for each in held) and not self._has_waiter(steps[0].run):
            changes.waiters[name] = self.submission(steps[0], is_held=True).waiter

    def _has_waiter(self, run: Run) -> bool:
        selector = f"{WARDEN}={self._site.owner.waiter(run.group, is_sweep=bool(run.sweep))}"
        return bool(self._site.cluster.find("Pod", self._site.namespace, selector, NOT_ENDED))

    def submission(self, step: Step, *, is_held: bool) -> jobs.Submission:
        named = {name: each for name, each in self._blueprint.volumes.items() if name in step.run.job.named_volumes}
        run = step.run.with_files({**(self._files_on_claims if named else {}), **harm.file_versions(self._site, named)})
        return jobs.submission(self._blueprint, run, step.execution, step.latest, is_held=is_held)

    def _plan_submission(self, step: Step, submission: jobs.Submission, changes: ClusterChanges) -> None:
        run = step.run
        if run.job.resume and step.latest and not step.latest.is_damaged and step.latest.native.claim is None:
            message = "its earlier run had no volume, so there is nothing to go on from."
            changes.warnings.append(Problem(f"jobs.{run.name}.resume", message))
        harm.refuse_unfit(self._site, run, submission)
        changes.submissions[run.name] = submission
        if run.webhook and submission.record.cwd is None:
            changes.warnings.append(Problem("notify", f"{run.name} posts nothing: torchtune runs with no launcher."))
        changes.warnings += self.images.pin(submission, run)[1]
        for runtime in (each for each in submission.support if each["kind"] == "TrainingRuntime"):
            shown = {
                each["name"]: {key: each.get(key) for key in ("image", "resources")} for each in containers(runtime)
            }
            policies = {key: dig(runtime, "spec", key) for key in ("mlPolicy", "podGroupPolicy")}
            changes.details[run.name] = {"trainingRuntime": {**policies, "containers": shown}}

    def declare(self, changes: ClusterChanges, opts: ResourceOptions) -> Deployment:
        return ClusterDeployment(self, changes, opts)


class ClusterDeployment(Deployment):
    def __init__(self, found: KubernetesInfrastructure, changes: ClusterChanges, opts: ResourceOptions) -> None:
        self._found, self._previous, self._changes = found, found.previous, changes
        blueprint = found.backend.blueprint
        self._cluster = cluster = KubernetesCluster("cluster", blueprint.site, opts)
        controllers = declare_all(cluster, opts)
        wanted = {
            name: VolumeArgs(cluster, each, changes.hosts, changes.helper) for name, each in blueprint.volumes.items()
        }
        shared = [SharedVolume(name, args, opts).ready for name, args in wanted.items()]
        namespace = cluster.namespace(blueprint.site.namespace) if changes.has_jobs else []
        self.volumes = joined(controllers, *shared, namespace)

    def start(self, step: Step, opts: ResourceOptions) -> Output[Any]:
        submission = self._submission(step)
        workload = merge(submission.record.workload, {"metadata": {"annotations": {SUBMISSION: secrets.token_hex(4)}}})
        record = replace(submission.record, workload=workload)
        kubectl, tag = self._cluster.site.cluster, self._cluster.site.owner.tag
        closer = self._closer(record, opts)
        if record.terms:
            return self._once_there(closer, lambda: self._submit(step.run.group, [submission]))
        if pulumi.runtime.is_dry_run():
            return self._workload(record, opts).urn

        async def create() -> Refusal | None:
            # An update with --target skips what it does not name, and a resource that is skipped has no id.
            if not await closer.id.future():
                return None
            try:
                for each in await asyncio.to_thread(submit.prepare, kubectl, tag, [replace(submission, record=record)]):
                    pulumi.log.warn(str(each))
                if await self._workload(record, opts).id.future() == f"{record.namespace}/{record.name}":
                    await asyncio.to_thread(records.note, kubectl, record, submitted=True)
            except Refusal as refused:
                return refused
            return None

        return Output.from_input(create())

    def sweep(self, trials: Trials, opts: ResourceOptions) -> Output[Any]:
        site = self._cluster.site
        inputs = self._cluster.hook_inputs(
            name=site.owner.waiter(trials.sweep, is_sweep=True), namespace=site.namespace
        )
        closer = hooks.Sweep(
            trials.sweep, inputs, ResourceOptions.merge(opts, ResourceOptions(depends_on=self.volumes))
        )
        submissions = [] if pulumi.runtime.is_dry_run() else [self._submission(step) for step in trials.starting]

        def work() -> list[Problem]:
            submit.close_all(site.cluster, site.owner.tag, [each.native for each in trials.leaving])
            return self._submit(trials.sweep, submissions)

        return self._once_there(closer, work)

    def _submission(self, step: Step) -> jobs.Submission:
        """The folders of earlier jobs are known only now."""
        planned = self._changes.submissions[step.run.name]
        made = self._found.submission(step, is_held=bool(planned.record.terms)) if step.run.needs else planned
        return self._found.images.pin(made, step.run)[0]

    def _submit(self, group: str, submissions: Sequence[jobs.Submission]) -> list[Problem]:
        """Runs whose workloads are no resources of Pulumi's."""
        cluster, tag = self._cluster.site.cluster, self._cluster.site.owner.tag
        warnings = submit.prepare(cluster, tag, submissions) if submissions else []
        submit.create(cluster, submissions)
        if waiter := self._changes.waiters.get(group):
            submit.start_waiter(cluster, waiter)
        return warnings

    def _once_there(self, closer: CustomResource, work: Callable[[], list[Problem]]) -> Output[Any]:
        async def do() -> Refusal | None:
            # An update with --target skips what it does not name, and a resource that is skipped has no id.
            if not pulumi.runtime.is_dry_run() and await closer.id.future():
                try:
                    for each in dict.fromkeys(await asyncio.to_thread(work)):
                        pulumi.log.warn(str(each))
                except Refusal as refused:
                    return refused
            return None

        return Output.from_input(do())

    def keep(self, step: Step, opts: ResourceOptions) -> None:
        assert step.latest is not None
        record = step.latest.native
        if record.terms:
            revived = self._once_there(self._closer(record, opts), lambda: self._submit(step.run.group, []))
            revived.apply(lambda refused: refused and pulumi.log.error(str(refused)))
            return
        stored = [each["inputs"] for each in self._previous if each.get("id") == f"{record.namespace}/{record.name}"]
        if step.latest.is_damaged:
            record = replace(record, workload=stored[0] if stored else record.workload)
            lost = ResourceOptions(ignore_changes=["stopGrace", "kind"])
            closer = self._closer(record, ResourceOptions.merge(opts, lost))
            is_there = bool(stored) and not record.ending
        else:
            closer, is_there = self._closer(record, opts), self._cluster.survey.live(record.workload) is not None
        if is_there:
            self._workload(record, opts)
        elif stored and record.ending:
            # In an output, so that the program waits for it.
            _: Output[None] = Output.from_input(self._leave_in_state(record, closer, opts))

    async def _leave_in_state(self, record: Record, closer: hooks.Run, opts: ResourceOptions) -> None:
        """A workload that is gone is no change, and must not be made again.

        Only the hook knows whether this very `up` has begun with a refresh, which drops it from the state.
        """
        if not await closer.swept.future():
            suspended = replace(record, workload=merge(record.workload, record.suspension))
            self._workload(suspended, ResourceOptions.merge(opts, ResourceOptions(ignore_changes=["spec"])))

    def _closer(self, record: Record, opts: ResourceOptions) -> hooks.Run:
        """Nothing may depend on it: Pulumi 3.125 would corrupt its state on resuming a killed replacement."""
        which = {"name": record.name, "namespace": record.namespace, "kind": record.kind}
        inputs = self._cluster.hook_inputs(**which, stopGrace=record.stop_grace, swept=None)
        return hooks.Run(record.job, inputs, ResourceOptions.merge(opts, ResourceOptions(depends_on=self.volumes)))

    def _workload(self, record: Record, opts: ResourceOptions) -> CustomResource:
        options = ResourceOptions(
            depends_on=self.volumes,
            replace_on_changes=[f'metadata.annotations["{SUBMISSION}"]'],
            delete_before_replace=True,
            # The hook deletes it, once it has noted how the run stood.
            retain_on_delete=True,
        )
        return self._cluster.declare(record.job, record.workload, ResourceOptions.merge(opts, options))


def _refusals(attempt: Callable[..., object], *arguments: object) -> list[Problem]:
    try:
        attempt(*arguments)
    except Refusal as refusal:
        return list(refusal.problems)
    return []
