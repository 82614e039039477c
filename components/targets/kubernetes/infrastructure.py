"""What an `up` finds on a cluster, what it would change there, and the resources that do it."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pulumi
from pulumi import CustomResource, Output, ResourceOptions

from ...images.references import canonical_registry
from ...runs.lifecycle import Plan, Step
from ...runs.run import Run
from ...runs.status import RunStatus
from ...spec.problems import Problem, Refusal
from ..backend import Listing, Resources
from ..infrastructure import Changes, Deployment, Infrastructure, Observation
from . import submit
from .backend import KubernetesBackend
from .objects import Object, containers, dig, merge
from .observe import records
from .observe.records import Record
from .plan import harm, jobs, platform, runtimes, volumes
from .plan.images import ClusterImages, is_pinned_in
from .resources import hooks
from .resources.cluster import KubernetesCluster, joined
from .resources.platform import declare_all
from .resources.volume import SharedVolume, VolumeArgs

# New at each start, so that Pulumi creates the workload even where its state has one of that name.
SUBMISSION = "trainup/submission"


@dataclass(kw_only=True)
class ClusterChanges(Changes):
    submissions: dict[str, jobs.Submission] = field(default_factory=dict)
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
        if status.stuck and (run is None or self._has_changed(run, status)):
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
        for step in starting:
            changes.problems += _refusals(self._plan_submission, step, changes)
        made = [each.record for each in changes.submissions.values()]
        made += [step.latest.native for step in plan.steps.values() if step.latest and not step.latest.ended]
        changes.helper = next((jobs.helper_like(site, each.helper["spec"]) for each in made if each.helper), None)
        if not changes.problems:
            changes.warnings += [*platform.warnings(site), *runtimes.topology_warnings(site, blueprint.runtimes)]
        for step in starting if blueprint.output is None else ():
            if step.run.job.keep_output:
                message = "the stack has no volume to write to, so all that this job saves would go with its pods."
                remedy = "Add one under trainup:volumes. If the job saves nothing of value, set keepOutput: false."
                changes.problems.append(Problem(f"jobs.{step.run.name}", message, remedy))
        return changes

    def _plan_submission(self, step: Step, changes: ClusterChanges) -> None:
        named = {name: each for name, each in self._blueprint.volumes.items() if name in step.run.job.named_volumes}
        on_claims = self.backend.list().files if named else {}
        run = step.run.with_files({**on_claims, **harm.file_versions(self._site, named)})
        if step.run.job.resume and step.latest and not step.latest.is_damaged and step.latest.native.claim is None:
            message = "its earlier run had no volume, so there is nothing to go on from."
            changes.warnings.append(Problem(f"jobs.{run.name}.resume", message))
        submission = jobs.submission(self._blueprint, run, step.execution, step.latest)
        harm.refuse_unfit(self._site, step.run, submission)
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
        self._images, self._previous, self._submissions = found.images, found.previous, changes.submissions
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
        submission, _ = self._images.pin(self._submissions[step.run.name], step.run)
        workload = merge(submission.record.workload, {"metadata": {"annotations": {SUBMISSION: secrets.token_hex(4)}}})
        record = replace(submission.record, workload=workload)
        kubectl, tag = self._cluster.site.cluster, self._cluster.site.owner.tag
        closer = self._closer(record, opts)
        if pulumi.runtime.is_dry_run():
            return self._workload(record, opts).urn

        async def create() -> Refusal | None:
            # An update with --target skips what it does not name, and a resource that is skipped has no id.
            if not await closer.id.future():
                return None
            try:
                for each in await asyncio.to_thread(submit.prepare, kubectl, tag, replace(submission, record=record)):
                    pulumi.log.warn(str(each))
                if await self._workload(record, opts).id.future() == f"{record.namespace}/{record.name}":
                    await asyncio.to_thread(records.note, kubectl, record, submitted=True)
            except Refusal as refused:
                return refused
            return None

        return Output.from_input(create())

    def sweep(self, trials: Any, opts: ResourceOptions) -> Output[Any]:
        raise NotImplementedError

    def keep(self, step: Step, opts: ResourceOptions) -> None:
        assert step.latest is not None
        record = step.latest.native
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
