"""What an `up` finds on a cluster, and what it would change there."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import pulumi

from ...images.references import canonical_registry
from ...runs.lifecycle import Plan, Step
from ...runs.run import Run
from ...runs.status import RunStatus
from ...spec.problems import Problem, Refusal
from ..backend import Listing, Resources
from ..infrastructure import Changes, Deployment, Infrastructure, Observation
from .backend import KubernetesBackend
from .objects import containers, dig
from .plan import harm, jobs, platform, runtimes, volumes
from .plan.images import ClusterImages, is_pinned_in


@dataclass(kw_only=True)
class ClusterChanges(Changes):
    submissions: dict[str, jobs.Submission] = field(default_factory=dict)
    hosts: tuple[str, ...] = ()
    """Those that jobs name."""
    has_jobs: bool = False


class KubernetesInfrastructure(Infrastructure[ClusterChanges]):
    backend: KubernetesBackend

    def __init__(self, backend: KubernetesBackend, previous: Resources) -> None:
        super().__init__(backend, previous)
        self._site, self._blueprint = backend.site, backend.blueprint
        self.images = ClusterImages(self._blueprint)

    def observe(self, runs: Mapping[str, Run]) -> Observation:
        harm.refuse_a_move(self._site, self.previous)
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
        changes.warnings += self.images.pin(submission, run)[1]
        for runtime in (each for each in submission.support if each["kind"] == "TrainingRuntime"):
            shown = {
                each["name"]: {key: each.get(key) for key in ("image", "resources")} for each in containers(runtime)
            }
            policies = {key: dig(runtime, "spec", key) for key in ("mlPolicy", "podGroupPolicy")}
            changes.details[run.name] = {"trainingRuntime": {**policies, "containers": shown}}

    def declare(self, changes: ClusterChanges, opts: pulumi.ResourceOptions) -> Deployment:
        from .deployment import ClusterDeployment

        return ClusterDeployment(self, changes, opts)


def _refusals(attempt: Callable[..., object], *arguments: object) -> list[Problem]:
    try:
        attempt(*arguments)
    except Refusal as refusal:
        return list(refusal.problems)
    return []
