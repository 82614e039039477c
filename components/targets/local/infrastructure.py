"""What an `up` does on this machine."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import pulumi

from ... import diffs, store
from ...deferred import after
from ...node import linger, nvidia_smi
from ...node.errors import LaunchError
from ...node.launch import verbs
from ...node.launch.detaching import Detached
from ...node.launch.workers import gpus
from ...node.queue import submitting
from ...node.store import job_folder, numbers_in
from ...runs.lifecycle import Plan, Step
from ...runs.run import Run
from ...runs.status import RunStatus
from ...spec.problems import Problem, Refusal
from ...volumes import sources, sync
from ..backend import Resources
from ..infrastructure import Changes, Deployment, Infrastructure, Observation, Trials
from .backend import LocalBackend, explained, root_of, statuses_in, written_root
from .provider import Execution, ExecutionProvider, Sweep, SweepProvider, Volume, VolumeProvider, real_root
from .volumes import Folder, versions

_EXECUTION_TYPE = "pulumi-python:dynamic/trainup:LocalExecution"
_VOLUME_TYPE = "pulumi-python:dynamic/trainup:LocalVolume"
_SWEEP_TYPE = "pulumi-python:dynamic/trainup:LocalSweep"


@dataclass(kw_only=True)
class LocalChanges(Changes):
    files: dict[str, tuple[sources.Files, sync.Difference]] = field(default_factory=dict)
    """By volume."""
    survey: submitting.Survey = field(default_factory=lambda: cache(nvidia_smi.gpus))
    """nvidia-smi is too slow to ask for each trial."""


class LocalInfrastructure(Infrastructure[LocalChanges]):
    backend: LocalBackend

    def observe(self, runs: Mapping[str, Run]) -> Observation:
        """Outputs and logs outlast a record that was deleted by hand, and their numbers are not used again."""
        if written_root(self.backend.stack).exists():
            self._keep_in_store()
        if not pulumi.runtime.is_dry_run():
            with explained("target"):
                submitting.wake(str(self.backend.root))
        listing, root = self.backend.list(), self.backend.root
        statuses = listing.latest
        for job in self.backend.stack.settings.jobs:
            used = max([0, *numbers_in(root / "outputs" / job), *numbers_in(root / "runs" / job)])
            latest = statuses.get(job)
            if used > (latest.execution if latest else 0) and (latest is None or latest.ended):
                statuses[job] = RunStatus(job, "", used, "stopped", open=False)
        return Observation(replace(listing, executions=list(statuses.values())))

    def plan(self, plan: Plan) -> LocalChanges:
        changes = LocalChanges()
        for name, volume in self.backend.stack.settings.volumes.items():
            folder, places = Folder(name, self.backend.root), sources.places(volume, self.backend.stack.folder)
            try:
                with explained(f"volumes.{name}.files"):
                    _, difference = changes.files[name] = folder.compare(places)
            except Refusal as refused:
                changes.problems += refused.problems
                continue
            users = (each for each in plan.undisturbed.values() if name in each.notes.volumes or each.is_damaged)
            changes.problems += difference.obstacles(users)
            changes.warnings += difference.warnings
            changes.copies_files |= bool(difference.copies)
        changes.problems += _left_behind(self.previous, "target.workDir", self.backend.root)
        changes.problems += [*self._checkpoints_left_behind(plan), *self._too_few_gpus(plan, changes)]
        if any(step.starts for step in plan.steps.values()) and (peril := linger.peril()):
            changes.warnings.append(Problem("target", *peril))
        return changes

    def declare(self, changes: LocalChanges, opts: pulumi.ResourceOptions) -> Deployment:
        self._keep_in_store()
        for name, (files, difference) in () if pulumi.runtime.is_dry_run() else changes.files.items():
            with explained(f"volumes.{name}.files"):
                Folder(name, self.backend.root).hand_over(files, difference)
        return LocalDeployment(self.backend, self.previous, changes, opts)

    @classmethod
    def obstacles_to_leaving(cls, previous: Resources, old: str, new: str) -> Iterator[Problem]:
        return _left_behind(previous, "target.kind")

    def _keep_in_store(self) -> None:
        stack = self.backend.stack
        if not pulumi.runtime.is_dry_run():
            with suppress(OSError):  # Whatever needs the folder next says what is wrong with it.
                # That also hides it from the snapshots of other stacks.
                store.hide_from_git(written_root(stack).parent)
                store.keep(stack.folder, written_root(stack))
            self.backend.root = root_of(stack)

    def _too_few_gpus(self, plan: Plan, changes: LocalChanges) -> Iterator[Problem]:
        for run in (step.run for step in plan.steps.values() if step.starts):
            try:
                gpus.demand(self.backend.request(run, 1), changes.survey)
            except LaunchError as error:
                yield Problem(f"jobs.{run.group}.resources.gpu", error.message, error.remedy)

    def _checkpoints_left_behind(self, plan: Plan) -> Iterator[Problem]:
        for name, step in plan.steps.items():
            for old in _roots(self.previous) if step.starts and step.run.job.resume and not step.latest else ():
                if (old / "outputs" / name).is_dir():
                    message = f"true, but its files are in {old}, and target.workDir has changed."
                    remedy = f"Move that folder to {self.backend.root}, or remove resume."
                    yield Problem(f"jobs.{name}.resume", message, remedy)


class LocalDeployment(Deployment):
    def __init__(
        self, backend: LocalBackend, previous: Resources, changes: LocalChanges, opts: pulumi.ResourceOptions
    ) -> None:
        self._backend, self._previous, stack = backend, previous, backend.stack
        self._root = sources.portable(written_root(stack), stack.folder)
        self._survey = changes.survey
        self._early: Detached | None = None
        self.volumes = self._needs = list[Volume]()
        earlier = {each["inputs"]["name"]: each["inputs"] for each in previous if each["type"] == _VOLUME_TYPE}
        for name, volume in stack.settings.volumes.items():
            places = sorted(sources.places(volume, stack.folder).items())
            copies = [{"to": place, "from": sources.portable(source, stack.folder)} for place, source in places]
            files, difference = changes.files[name]
            # It only explains a copy, and takes long to make for many files.
            stays = len(files) > diffs.MOST_FILES and not difference.copies
            content = (stays and earlier.get(name, {}).get("content")) or diffs.files(sources.digests(files))
            inputs: dict[str, Any] = {"root": self._root, "name": name, "files": copies, "content": content}
            inputs |= {"toCopy": len(difference.copies)} if difference.copies else {}
            self._needs.append(Volume(VolumeProvider(), name, inputs, opts))

    def start(self, step: Step, opts: pulumi.ResourceOptions) -> pulumi.Output[Any]:
        execution = self._execution(step.run.name, step.run.id, step.execution, opts)

        if pulumi.runtime.is_dry_run():
            return pulumi.Output.from_input(None)
        early = self._supervisor_ahead_of(step)

        async def launch() -> Refusal | None:
            try:
                # With `up --target` the resource may not exist, or still be that of an earlier execution.
                if await execution.id.future() != f"{step.run.name}/{step.execution}":
                    return None
                return await after([], lambda: self._launch([step], step.run.name, early)).future()
            finally:
                if early:
                    early.dismiss()

        return pulumi.Output.from_input(launch())

    def _supervisor_ahead_of(self, step: Step) -> Detached | None:
        """It imports torchrun while Pulumi creates the resource. For one run only, as each takes a core."""
        if self._early or step.run.provenance.after:
            return None
        request = self._backend.request(step.run, step.execution).with_secrets(step.run.secrets)
        with suppress(OSError):  # the start itself says what is wrong
            self._early = Detached.ahead_of(request, job_folder(request.root, request.job) / str(step.execution))
        return self._early

    def keep(self, step: Step, opts: pulumi.ResourceOptions) -> None:
        if latest := step.latest:
            # Of a damaged record, only the state knows the run.
            stored = (each["inputs"] for each in self._previous if each["type"] == _EXECUTION_TYPE)
            own = (each for each in stored if (each["job"], each["execution"]) == (latest.job, latest.execution))
            known = (each["runId"] for each in own)
            self._execution(latest.job, latest.run_id or next(known, ""), latest.execution, opts)

    def sweep(self, trials: Trials, opts: pulumi.ResourceOptions) -> pulumi.Output[Any]:
        inputs, root = {"root": self._root, "job": trials.sweep}, str(self._backend.root)
        owner = Sweep(SweepProvider(), trials.sweep, inputs, opts.merge(pulumi.ResourceOptions(depends_on=self._needs)))

        def launch() -> None:
            with explained(f"jobs.{trials.sweep}"):
                for status in trials.leaving:
                    verbs.close(root, status.job, status.execution)
            self._launch(trials.starting, f"sweep {trials.sweep}")

        # With `up --target` the resource may not exist.
        return owner.id.apply(lambda known: after([], launch) if known else None)

    def _execution(self, job: str, run_id: str, number: int, opts: pulumi.ResourceOptions) -> Execution:
        inputs = {"root": self._root, "job": job, "runId": run_id, "execution": number}
        return Execution(ExecutionProvider(), job, inputs, opts.merge(pulumi.ResourceOptions(depends_on=self._needs)))

    def _launch(self, steps: Sequence[Step], owner: str, early: Detached | None = None) -> None:
        """They all have the same code."""
        root, code_of = self._backend.root, ""
        for step in steps:
            run = step.run.with_files(versions(root))
            request = self._backend.request(run, step.execution).with_secrets(run.secrets)
            with explained(f"jobs.{run.name}"):
                if step is steps[0]:
                    root.mkdir(parents=True, exist_ok=True)
                    linger.claim(root, owner)
                code = run.snapshot.packed(travels=False) if run.snapshot else None
                submitting.on_this_machine(replace(request, code_of=code_of), code, self._survey, early)
            code_of = code_of or f"{run.name}/{step.execution}" * bool(run.snapshot)


def _roots(previous: Resources) -> list[Path]:
    ours = (each for each in previous if each["type"] in (_EXECUTION_TYPE, _SWEEP_TYPE))
    return sorted(map(real_root, {each["inputs"]["root"] for each in ours}))


def _left_behind(previous: Resources, setting: str, root: Path | None = None) -> Iterator[Problem]:
    """Runs that are still going in a work folder other than `root`."""
    for old in _roots(previous):
        if root is None or old.resolve() != root.resolve():
            for status in statuses_in(old):
                if not status.ended:
                    remedy = f"Change it back, and wait for the run or end it with `trainup stop {status.job}`."
                    yield Problem(setting, f"it has changed, but {status.job} is still running in {old}.", remedy)
