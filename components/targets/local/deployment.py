"""What an `up` does on this machine."""

from __future__ import annotations

import importlib.util
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import yaml

from ... import store
from ...node.launch import verbs
from ...node.store import numbers_in
from ...offline import Needs
from ...runs.lifecycle import Plan, Step
from ...runs.run import Run
from ...runs.status import RunStatus
from ...spec.problems import FROM_PROJECT, Problem, Refusal
from ..base import Observer, Resources, Stack, Target
from ..support import Limit
from . import render
from .copying import CopyError, VolumeFolder
from .observe import LocalObserver, explained, real_root, root_of, written_root

if TYPE_CHECKING:
    import pulumi

    from .resources import Execution

MAX_NODES = 64
_EXECUTION_TYPE = "pulumi-python:dynamic/trainup:LocalExecution"
_OWN_PYTHON = Limit("jobs run in this machine's Python")
_UNCONFINED = Limit("jobs share this machine with no limits")
_A_FOLDER = Limit("a volume is a plain folder")
_ONE_MACHINE = "local is one machine, with no SSH between its nodes"


class LocalTarget(Target):
    limits: ClassVar[Mapping[str, Limit]] = {
        "jobs.image": _OWN_PYTHON,
        "jobs.requirements": _OWN_PYTHON,
        "images": _OWN_PYTHON,
        "mirrors": _OWN_PYTHON,
        "fillMirrors": _OWN_PYTHON,
        "registries": _OWN_PYTHON,
        "jobs.resources.cpu": _UNCONFINED,
        "jobs.resources.memory": _UNCONFINED,
        "jobs.resources.shm": _UNCONFINED,
        "jobs.kubernetes": Limit("there is no cluster"),
        "volumes.mount": _A_FOLDER,
        "volumes.size": _A_FOLDER,
        "jobs.hosts": Limit("local has no hosts", "Move it under trainup:overrides of the stack that has them."),
        "jobs.hold": Limit(_ONE_MACHINE, "Set hold: false under trainup:overrides."),
        **{
            f"jobs.launcher={launcher}": Limit(_ONE_MACHINE, "Set launcher: torchrun under trainup:overrides.")
            for launcher in ("deepspeed", "mpirun", "horovod")
        },
    }

    observer: LocalObserver

    def __init__(self, stack: Stack, observer: Observer) -> None:
        super().__init__(stack, observer)
        self._root, self._written_root = root_of(stack), written_root(stack)
        self._previous: Resources = ()
        self._volumes: list[pulumi.Resource] = []
        self._warnings: list[Problem] = []

    def volume_paths(self) -> Mapping[str, str]:
        return {name: str(self._root / "volumes" / name) for name in self.stack.settings.volumes}

    def not_code(self) -> list[Path]:
        return [self._written_root.parent, self._root]

    def validate(self, runs: Mapping[str, Run]) -> Iterator[Problem]:
        python = self.stack.settings.target.python
        if render.python_of(self.stack) is None:
            yield Problem("target.python", f"{python} is not a program.", "Name a Python that has torch.")
        elif not python and any(not run.command for run in runs.values()) and not importlib.util.find_spec("torch"):
            remedy = (
                "Run `pip install torch numpy scikit-learn` (the extra `local`), or name a Python in target.python."
            )
            yield Problem("target", "jobs on local need torch, and it is not installed.", remedy)
        for name, run in runs.items():
            if run.job.nodes > MAX_NODES:
                message = (
                    f"{run.job.nodes}, but local runs at most {MAX_NODES} nodes, each with its own torch in memory."
                )
                yield Problem(f"jobs.{name}.nodes", message, "Lower it under trainup:overrides.")
        for name, volume in self.stack.settings.volumes.items():
            for place, source in volume.files.items():
                if not os.path.exists(self.stack.path(source)):
                    yield Problem(f"volumes.{name}.files.{place}", f"{source} does not exist.", FROM_PROJECT)

    def needs(self, runs: Mapping[str, Run]) -> Needs:
        return Needs(extras=["local"])

    def render(self, runs: Mapping[str, Run]) -> str:
        paths = self.volume_paths()
        volumes = [
            {"volume": name, "path": paths[name], "files": volume.files}
            for name, volume in self.stack.settings.volumes.items()
        ]
        jobs = [{**render.request(self.stack, run), "secretEnv": sorted(run.secret_env)} for run in runs.values()]
        return yaml.safe_dump_all([*volumes, *jobs], sort_keys=False, allow_unicode=True)

    def survey(self, previous: Resources) -> dict[str, RunStatus]:
        """Outputs and logs outlast a record that was deleted by hand, and their numbers are not used again."""
        self._previous = previous
        if self._written_root.exists():
            self._keep_in_store()
        statuses = self.observer.statuses()
        for job in self.stack.settings.jobs:
            used = max([0, *numbers_in(self._root / "outputs" / job), *numbers_in(self._root / "runs" / job)])
            latest = statuses.get(job)
            if used > (latest.execution if latest else 0) and (latest is None or latest.ended):
                statuses[job] = RunStatus(job, "", used, "stopped", open=False)
        return statuses

    def _keep_in_store(self) -> None:
        import pulumi

        if not pulumi.runtime.is_dry_run():
            with suppress(OSError):  # Whatever needs the folder next says what is wrong with it.
                # That also hides it from the snapshots of other stacks.
                store.hide_from_git(self._written_root.parent)
                store.keep(self.stack.folder, self._written_root)
            self._root = self.observer.root = root_of(self.stack)

    def check(self, plan: Plan, previous: Resources) -> Iterator[Problem]:
        yield from left_behind(previous, "target.workDir", self._root)
        yield from self._checkpoints_left_behind(plan, previous)
        for name, volume in self.stack.settings.volumes.items():
            sources = {place: self.stack.path(source) for place, source in volume.files.items()}
            folder = VolumeFolder(self._root, name, sources)
            try:
                pending = folder.pending()
            except CopyError as error:
                yield Problem(f"volumes.{name}.files", error.message, error.remedy)
                continue
            replaced = [copy.name for copy in pending if copy.replaces]
            self.copies_files |= bool(pending)
            if changed := folder.changed_in_place:
                message = f"left as changed on the volume: {', '.join(changed[:5])}{', ...' if changed[5:] else '.'}"
                self._warnings.append(Problem(f"volumes.{name}.files", message, "Delete one to have it copied again."))
            for job, status in plan.undisturbed.items():
                if replaced and name in status.native["notes"].get("volumes", [name]):
                    message = f"{replaced[0]} would be replaced while {job} is using the volume."
                    yield Problem(f"volumes.{name}.files", message, f"Wait for it to end, or run `trainup stop {job}`.")

    def _checkpoints_left_behind(self, plan: Plan, previous: Resources) -> Iterator[Problem]:
        for name, step in plan.steps.items():
            for old in _roots(previous) if step.starts and step.run.job.resume and not step.latest else ():
                if (old / "outputs" / name).is_dir():
                    message = f"true, but its files are in {old}, and target.workDir has changed."
                    yield Problem(
                        f"jobs.{name}.resume", message, f"Move that folder to {self._root}, or remove resume."
                    )

    def warnings(self) -> list[Problem]:
        return self._warnings

    def declare(self, plan: Plan, opts: pulumi.ResourceOptions) -> None:
        from .resources import Volume

        self._keep_in_store()
        for name, volume in self.stack.settings.volumes.items():
            files = {place: self._portable(self.stack.path(source)) for place, source in volume.files.items()}
            self._volumes.append(Volume(name, self._portable(self._written_root), files, opts))

    def volumes(self) -> list[pulumi.Resource]:
        return self._volumes

    def start(self, step: Step, opts: pulumi.ResourceOptions) -> pulumi.Output[Any]:
        import asyncio

        import pulumi

        execution = self._execution(step.run.name, step.run.id, step.execution, opts)

        async def launch() -> Refusal | None:
            # With `up --target` the resource may not exist, or still be that of an earlier execution.
            if pulumi.runtime.is_dry_run() or await execution.id.future() != f"{step.run.name}/{step.execution}":
                return None
            return await asyncio.to_thread(self._launch, step)

        return pulumi.Output.from_input(launch())

    def keep(self, step: Step, opts: pulumi.ResourceOptions) -> None:
        if latest := step.latest:
            # Of a damaged record, only the state knows the run.
            stored = (each["inputs"] for each in self._previous if each["type"] == _EXECUTION_TYPE)
            known = (
                each["runId"] for each in stored if (each["job"], each["execution"]) == (latest.job, latest.execution)
            )
            self._execution(latest.job, latest.run_id or next(known, ""), latest.execution, opts)

    def _execution(self, job: str, run_id: str, number: int, opts: pulumi.ResourceOptions) -> Execution:
        import pulumi

        from .resources import Execution

        opts = opts.merge(pulumi.ResourceOptions(depends_on=self._volumes))
        return Execution(job, self._portable(self._written_root), run_id, number, opts)

    def _launch(self, step: Step) -> Refusal | None:
        run = step.run.with_files(self.observer.files())
        private = {"secretEnv": dict(run.secret_env), "token": secrets.token_hex(16)}
        request = {**render.request(self.stack, run), **private, "execution": step.execution}
        try:
            with explained(f"jobs.{run.name}"):
                verbs.start(request, run.snapshot.archive if run.snapshot else None)
        except Refusal as refused:
            return refused
        return None

    def _portable(self, path: Path) -> str:
        return os.path.relpath(path) if path.is_relative_to(self.stack.folder) else str(path)


def _roots(previous: Resources) -> list[Path]:
    return sorted(map(real_root, {each["inputs"]["root"] for each in previous if each["type"] == _EXECUTION_TYPE}))


def left_behind(previous: Resources, setting: str, root: Path | None = None) -> Iterator[Problem]:
    """Runs that are still going in a work folder other than `root`."""
    for old in _roots(previous):
        if root is None or old.resolve() != root.resolve():
            for job, status in LocalObserver(old).statuses().items():
                if not status.ended:
                    remedy = f"Change it back, and wait for the run or end it with `trainup stop {job}`."
                    yield Problem(setting, f"it has changed, but {job} is still running in {old}.", remedy)
