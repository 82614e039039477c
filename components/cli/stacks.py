"""Which stack a command means, and its settings. They come from the files: that is fast, and takes no lock."""

from __future__ import annotations

import json
import shutil
import subprocess
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..node.errors import listing
from ..project import backend as state_backend
from ..project import identity
from ..project.config import StackConfig
from ..project.files import Project
from ..project.identity import Identity
from ..project.selected import selected_stack
from ..runs import lifecycle, ordering, staleness
from ..runs.status import RunStatus
from ..spec.parsing import parse
from ..spec.problems import Problem, Refusal, nearest, refusal, refuse_any
from ..spec.promotion import Promotion
from ..targets import backend_of
from ..targets.backend import Backend, Listing, Stack

if TYPE_CHECKING:
    from ..targets.preparation import Prepared


@dataclass(frozen=True)
class Observed:
    stack: Stack
    backend: Backend
    who: Identity
    warnings: list[Problem] = field(default_factory=list)
    """Of the last `select` or `history`."""
    _histories: dict[str, Listing] = field(default_factory=dict)

    @property
    def enabled(self) -> list[str]:
        return [name for name, job in self.stack.settings.jobs.items() if job.enabled]

    def select(self, jobs: Sequence[str]) -> dict[str, RunStatus | None]:
        """The named jobs, or else all that are in the settings or still on the target. None has not started.

        JOB:N names execution N of a job, and a sweep's name all its trials.
        """
        seen = self.backend.list()
        self.warnings[:] = seen.warnings
        settings = self.stack.settings
        statuses = ordering.with_the_best(staleness.marked(seen.latest, settings.jobs, seen.files), settings)
        jobs = self._with_trials(jobs, [each for each in statuses.values() if each.open])
        for job, execution in self.who.held_back.items():
            if (status := statuses.get(job)) and status.open and status.execution == execution:
                statuses[job] = replace(status, is_held_back=True)
        self._refuse_unknown((each.partition(":")[0] for each in jobs), statuses)
        present = [job for job, status in statuses.items() if status.open or not status.ended]
        statuses |= {name: self._execution(name, statuses) for name in jobs if ":" in name}
        return {job: statuses.get(job) for job in jobs or [*self.enabled, *present]}

    def _with_trials(self, names: Sequence[str], on_target: Collection[RunStatus]) -> list[str]:
        def members(name: str) -> list[str]:
            others = [each.job for each in on_target if each.sweep == name]
            return others if others and name not in known else [*settings.members(name), *others]

        settings = self.stack.settings
        known = {*settings.jobs, *settings.sweeps, *(each.job for each in on_target)}
        return list(dict.fromkeys(member for name in names for member in members(name)))

    def one(self, name: str) -> str:
        """For a command that takes one job: a sweep stands for its best trial."""
        if (job := name.partition(":")[0]) not in self.stack.settings.sweeps:
            return name
        trials = self.select([job])
        if job == name and (best := next((trial for trial, each in trials.items() if each and each.is_best), None)):
            return best
        raise refusal("", f"{job} is a sweep.", f"Name one of its trials: {listing(trials, 20)}.")

    def _refuse_unknown(self, jobs: Iterable[str], on_target: Iterable[str]) -> None:
        known = {*on_target, *self.stack.settings.jobs, *self.stack.settings.sweeps}
        refuse_any(
            Problem("", f"The stack {self.stack.name} has no job {job}.", nearest(job, known, "jobs"))
            for job in jobs
            if job not in known
        )

    def history(self, jobs: Sequence[str]) -> list[RunStatus]:
        """All executions of the named jobs, or of all that have ever run here; each job's from old to new."""
        latest = self.backend.list().latest
        self._refuse_unknown(jobs := self._with_trials(jobs, latest.values()), latest)
        unread = [job for job in dict.fromkeys(jobs or latest) if job not in self._histories]
        self._histories.update(self.backend.histories(unread) if unread else {})
        listings = [self._histories[job] for job in dict.fromkeys(jobs or latest)]
        self.warnings[:] = dict.fromkeys(warning for each in listings for warning in each.warnings)
        found = (status for each in listings for status in each.executions if status.execution)
        return sorted(found, key=lambda each: (each.job, each.execution))

    def executions(self, names: Sequence[str]) -> dict[str, RunStatus]:
        """As `started`, but with all that is known of closed ones; by default the latest of every job."""
        latest = self.started(names) if names else self.backend.list().latest
        if not (found := {name: status for name, status in latest.items() if status.execution}):
            raise refusal("", f"No job has run in the stack {self.stack.name}.", "`pulumi up` starts them.")
        refuse_any(self.warnings if len(found) < len(latest) else ())
        closed = self.history(jobs) if (jobs := [each.job for each in found.values() if not each.open]) else []
        whole = {each.name: each for each in closed}
        return {name: whole.get(status.name, status) for name, status in found.items()}

    def _execution(self, name: str, latest: Mapping[str, RunStatus]) -> RunStatus:
        job, _, number = name.partition(":")
        if job in latest and str(latest[job].execution) == number:
            return latest[job]
        found = {str(each.execution): each for each in self.history([job])}
        if number not in found:
            remedy = f"Its executions are {listing(found, 20)}." if found else "`pulumi up` starts it."
            raise refusal("", f"{job} has no execution {number} in the stack {self.stack.name}.", remedy)
        return found[number]

    def foreign(self, statuses: Iterable[RunStatus | None]) -> list[Problem]:
        found = (each for each in statuses if each and each.open and each.is_foreign(self.who.owner, self.who.is_new))
        return [lifecycle.of_another_copy(each) for each in found]

    def started(self, jobs: Sequence[str]) -> dict[str, RunStatus]:
        """As `select`, but a job that is named must have a run, and a sweep at least one."""
        selected = self.select(jobs)
        refuse_any(
            Problem("", f"{job} has not run in the stack {self.stack.name}.", "`pulumi up` starts it.")
            for job in jobs
            if not any(each and job in (name, each.sweep) for name, each in selected.items())
        )
        return {job: status for job, status in selected.items() if status}


def observed(name: str | None) -> Observed:
    """An error in a job does not matter here: people look at a run while they edit the next."""
    project, name = chosen(name)
    parsed = parse(config_of(project, name, decrypted=("target",)))
    if parsed.settings.target is None:
        raise Refusal(parsed.problems)
    who = identity_of(project, name)
    stack = Stack(project.name, short(name), project.folder, parsed.settings, who.home)
    return Observed(stack, backend_of(stack), who)


def identity_of(project: Project, stack: str) -> Identity:
    """Pulumi is slow to ask, so that is only done where nothing on this machine tells."""
    if identity.is_noted(project, short(stack)):
        return identity.of(project, short(stack))
    state = identity.private_state(project, short(stack))
    if state is None and state_backend.of_the_user(project):
        state = resources(project, stack)
        if state is None:
            return replace(identity.of(project, short(stack)), owner="", is_new=False)
    return identity.of(project, short(stack), state or ())


def resources(project: Project, stack: str) -> list[Mapping[str, Any]] | None:
    """None if the state cannot be read."""
    with suppress(Refusal, ValueError):
        exported = pulumi(project, "--non-interactive", "stack", "export", "--stack", stack).stdout
        return (json.loads(exported)["deployment"] or {}).get("resources") or []
    return None


def prepared(name: str | None) -> Prepared:
    from ..targets.preparation import prepare

    project, name = chosen(name)
    StackConfig(project, name).refuse_if_too_large()
    config = config_of(project, name, decrypted=())
    return prepare(project.name, short(name), project.folder, config, home=identity_of(project, name).home)


def promotion_of(project: Project, stack: str) -> Promotion | None:
    """From the files, so with no passphrase."""
    parsed = parse(StackConfig(project, stack).from_files())
    if parsed.settings.promote_from is None:  # The preview checks the gates' jobs, which the files may not show.
        refuse_any(each for each in parsed.problems if each.path.startswith("promoteFrom"))
    return parsed.settings.promote_from


def every_stack() -> list[str]:
    project = _project()
    listed = pulumi(project, "stack", "ls", "--json")
    if listed.returncode:
        raise refusal("", f"The stacks cannot be listed: {listed.stderr.strip()}", "Check `pulumi stack ls`.")
    return [stack["name"] for stack in json.loads(listed.stdout)]


def short(stack: str) -> str:
    return stack.rpartition("/")[2]


def _project() -> Project:
    if project := Project.around(Path.cwd()):
        return project
    raise refusal("", "There is no Pulumi.yaml in this folder or above it.", "`trainup init DIR` makes a project.")


def chosen(name: str | None) -> tuple[Project, str]:
    project = _project()
    stacks = project.stacks_with_files()
    name = name or selected_stack(project) or (stacks[0] if len(stacks) == 1 else None)
    if name is None:
        raise refusal("", "No stack is selected.", "Run `pulumi stack select`, or give --stack.")
    if short(name) not in stacks and pulumi(project, "config", "--stack", name).returncode:
        raise refusal("", f"There is no stack {name}.", nearest(name, stacks, "stacks"))
    return project, name


def config_of(project: Project, stack: str, decrypted: Collection[str]) -> Mapping[str, Any]:
    config = StackConfig(project, stack)
    if not config.needs_pulumi(decrypted):
        return config.from_files()
    done = pulumi(project, "config", "--json", "--show-secrets", "--stack", stack)
    if done.returncode:
        remedy = "Set PULUMI_CONFIG_PASSPHRASE to the stack's, or log in to the service that holds its key."
        raise refusal("", f"The settings of {stack} cannot be decrypted: {done.stderr.strip()}", remedy)
    values = json.loads(done.stdout)
    secret_keys = [key for key, entry in values.items() if entry["secret"]]
    return config.from_pulumi({key: entry.get("value", "") for key, entry in values.items()}, secret_keys)


def pulumi(
    project: Project, *arguments: str, capture: bool = True, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    from ..project import toolchain  # Slow to import.

    if not (program := shutil.which("pulumi", path=toolchain.search_path(project.virtualenv))):
        raise refusal("", "The `pulumi` command is not on PATH.", "Run `source .venv/bin/activate` first.")
    return subprocess.run([program, *arguments], cwd=project.folder, capture_output=capture, text=True, env=env)
