"""The `kubernetes` target, as the program sees it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from ...images.needs import Need, in_full
from ...images.references import canonical_registry
from ...offline import Needs
from ...runs.lifecycle import Plan, Step
from ...runs.run import Run
from ...runs.status import RunStatus
from ...spec.problems import Problem, Refusal
from ..base import Resources, Stack, Target
from ..support import Limit
from . import downloads, uploads
from .observe.observer import ClusterObserver
from .plan import harm, images, jobs, platform, runtimes, volumes
from .plan.blueprint import Blueprint
from .plan.pulls import PodPulls, is_pinned_in
from .site import Site

if TYPE_CHECKING:
    import pulumi

    from .resources.cluster import Dependencies, KubernetesCluster


class KubernetesTarget(Target):
    plugins = ("kubernetes",)
    limits: ClassVar[Mapping[str, Limit]] = {
        "jobs.requirements": Limit("packages come from the image"),
        "jobs.hold": Limit("pods end with their job here", "Remove it, or use command: sleep infinity."),
    }

    observer: ClusterObserver
    _cluster: KubernetesCluster
    _needs: Dependencies

    def __init__(self, stack: Stack) -> None:
        self.site = Site.of(stack)
        super().__init__(stack, ClusterObserver(self.site, stack.settings))
        self._blueprint = Blueprint(self.site, stack.settings.volumes)
        self._runs: Mapping[str, Run] = {}
        self._previous: Resources = ()
        self._submissions: dict[str, jobs.Submission] = {}
        self._warnings: list[Problem] = []

    def volume_paths(self) -> Mapping[str, str]:
        return {name: mount.path for name, mount in self._blueprint.mounts.items()}

    def validate(self, runs: Mapping[str, Run]) -> Iterator[Problem]:
        self._runs = runs
        yield from self._blueprint.validate()
        yield from self.site.validate()
        for name, volume in self._blueprint.volumes.items():
            yield from uploads.validate(self.site, name, volume)
        for run in runs.values():
            yield from jobs.validate(self.site, run)

    def render(self, runs: Mapping[str, Run]) -> str:
        return Blueprint(replace(self.site, offline=True), self._blueprint.volumes).as_yaml(runs)

    def images(self, runs: Mapping[str, Run], *, surveyed: bool = False) -> list[Need]:
        return images.needed(self._blueprint, runs, offline=not surveyed)

    def needs(self, runs: Mapping[str, Run]) -> Needs:
        return downloads.of(self.site)

    def survey(self, previous: Resources) -> dict[str, RunStatus]:
        import pulumi

        self._previous = previous
        harm.refuse_a_move(self.site, previous)
        self.observer.takes_notes = not pulumi.runtime.is_dry_run()
        return {name: self._given_up_if_mended(status) for name, status in self.observer.statuses().items()}

    def _given_up_if_mended(self, status: RunStatus) -> RunStatus:
        """A run that cannot start has nothing to lose, so it holds no change back."""
        run = self._runs.get(status.job)
        if status.stuck and (run is None or self._has_changed(run, status)):
            return replace(status, state="stopped", open=False, stuck="")
        return status

    def _has_changed(self, run: Run, status: RunStatus) -> bool:
        unseen = [canonical_registry(each.server) for each in self.stack.settings.registries if not each.look_up]
        is_unpinned = "@" not in (run.job.image or "") and is_pinned_in(status.native.workload, unseen)
        return is_unpinned or jobs.recipe(self.site, run) != status.native.recipe

    def check(self, plan: Plan, previous: Resources) -> list[Problem]:
        site, blueprint = self.site, self._blueprint
        problems = _refusals(lambda: (blueprint.installations, blueprint.runtimes))
        starting = [] if problems else [step for step in plan.steps.values() if step.starts]
        for name, volume in blueprint.volumes.items():
            problems += _refusals(volumes.objects, site, name, volume)
            problems += volumes.sharing_problems(site, name, volume, [step.run for step in starting])
            self._warnings += volumes.warnings(site, name, volume)
        self.copies_files = harm.has_new_files(site, blueprint.volumes, previous)
        for step in starting:
            problems += _refusals(self._plan_submission, step)
        problems += harm.to_running_jobs(site, blueprint.volumes, plan.undisturbed, previous)
        if not problems:
            self._warnings += [*platform.warnings(site), *runtimes.topology_warnings(site, blueprint.runtimes)]
        for step in starting if blueprint.output is None else ():
            if step.run.job.keep_output:
                message = "the stack has no volume to write to, so all that this job saves would go with its pods."
                remedy = (
                    "Add one under trainup:volumes. If the job saves nothing of value, set keepOutput: false on it."
                )
                problems.append(Problem(f"jobs.{step.run.name}", message, remedy))
        return problems

    def _plan_submission(self, step: Step) -> None:
        named = {name: each for name, each in self._blueprint.volumes.items() if name in step.run.job.named_volumes}
        versions = {name: uploads.fingerprint(self.site, name, each) for name, each in named.items() if each.files}
        run = step.run.with_files({**self.observer.files(), **versions})
        if step.run.job.resume and step.latest and not step.latest.is_damaged and step.latest.native.claim is None:
            message = "its earlier run had no volume, so there is nothing to go on from."
            self._warnings.append(Problem(f"jobs.{run.name}.resume", message))
        submission = jobs.submission(self._blueprint.job_context, run, step.execution, step.latest)
        harm.refuse_unfit(self.site, step.run, submission)
        self._submissions[step.run.name] = submission

    def pulls(self, runs: Mapping[str, Run]) -> PodPulls:
        return PodPulls(self.site, self._submissions)

    def warnings(self) -> Iterable[Problem]:
        return self._warnings

    def declare(self, plan: Plan, opts: pulumi.ResourceOptions) -> None:
        from .resources.cluster import KubernetesCluster, joined
        from .resources.platform import declare_all
        from .resources.volume import SharedVolume, VolumeArgs

        self._cluster = cluster = KubernetesCluster("cluster", self.site, opts)
        controllers = declare_all(cluster, opts)
        wanted = self._blueprint.volumes
        hosts = tuple(sorted({host for step in plan.steps.values() for host in step.run.job.hosts}))
        shared = [SharedVolume(name, VolumeArgs(cluster, each, hosts), opts).ready for name, each in wanted.items()]
        self._needs = joined(controllers, *shared, cluster.namespace(self.site.namespace) if plan.steps else [])

    def volumes(self) -> pulumi.Input[Sequence[pulumi.Resource]]:
        return self._needs  # type: ignore[return-value]

    def start(self, step: Step, opts: pulumi.ResourceOptions) -> pulumi.Output[Any]:
        from .resources import job

        if (run := step.run).build and run.image_digest:
            # It was built after the submission was planned.
            self.pulls({}).pin(run.name, {in_full(self.site.access.image(run.build.reference)): run.image_digest})
        return job.start(self._cluster, self._submissions[step.run.name], self._needs, opts)

    def keep(self, step: Step, opts: pulumi.ResourceOptions) -> None:
        from .resources import job

        assert step.latest is not None
        record = step.latest.native
        stored = [each for each in self._previous if each.get("id") == f"{record.namespace}/{record.name}"]
        if step.latest.is_damaged:
            job.keep_as_stored(self._cluster, record, self._needs, opts, stored[0]["inputs"] if stored else None)
        elif self._cluster.survey.live(record.workload) is not None:
            job.keep(self._cluster, record, self._needs, opts)
        else:
            job.keep_cleaned_up(self._cluster, record, self._needs, opts, in_state=bool(stored))


def _refusals(attempt: Callable[..., object], *arguments: object) -> list[Problem]:
    try:
        attempt(*arguments)
    except Refusal as refusal:
        return list(refusal.problems)
    return []
