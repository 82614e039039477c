"""A job's inputs in the state. They describe the execution that it has, so their diff is that of the next one."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import pulumi
from pydantic import SecretStr

from .. import diffs
from ..runs.lifecycle import Action, Step
from ..runs.run import Run
from ..runs.status import RunStatus
from ..spec.job import Job
from ..targets.backend import Resources
from ..text import secret_files
from . import engine
from .state import JOB_TYPE, SECRET_TYPE

KEYS = (*(each.alias or name for name, each in Job.model_fields.items()), "execution", "files", "target")


def stored_in(previous: Resources) -> dict[str, Mapping[str, Any]]:
    return {each["urn"].rpartition("::")[2]: each.get("inputs", {}) for each in previous if each["type"] == JOB_TYPE}


def inputs(steps: Sequence[Step], stored: Mapping[str, Any], details: Mapping[str, Any]) -> dict[str, Any]:
    """Of a job, or of a sweep with its trials. `details` are the target's."""
    step = next((each for each in steps if each.starts), steps[0])
    execution = {each.run.name: each.execution for each in steps} if step.run.sweep else step.execution
    if step.starts or (all(each.action is Action.KEEP for each in steps) and stored.get("execution") != execution):
        target = None if "kubernetes" in step.run.sealed else details
        return {**_described(step), **diffs.shown({"target": target, "execution": execution})}
    return dict(stored)


def declare_secrets(job: pulumi.Resource, run: Run) -> None:
    """Each is a resource, since Pulumi's diff hides which of a resource's secrets has changed."""
    files = {_label(run, f"files.{name}"): run.listing[name][1:] for name in secret_files(run.listing)}
    for label, value in (_secrets(run) | files).items():
        digest = {"digest": diffs.shown(SecretStr(value))}
        pulumi.ComponentResource(SECRET_TYPE, label, digest, pulumi.ResourceOptions(parent=job)).register_outputs({})


def _label(run: Run, name: str) -> str:
    return f"{run.group}.{quote(os.fsencode(name))}"


def _secrets(run: Run) -> dict[str, str]:
    named = {f"env.{name}": value for name, value in run.secret_env.items()} | {"notify": run.webhook}
    return {_label(run, name): value for name, value in named.items() if value or name != "notify"}


def with_new_secrets(runs: Mapping[str, Run], statuses: Mapping[str, RunStatus], previous: Resources) -> dict[str, Run]:
    """A queued run has a copy of each, and a token that was replaced may be revoked by the time that it starts."""
    queued = {run.group: run for name, run in runs.items() if name in statuses and statuses[name].is_waiting}
    known = stored_in(previous)
    if not (watched := {group: _secrets(run) for group, run in queued.items() if run.secrets and group in known}):
        return dict(runs)
    stored = (each for each in engine.previous_state(with_secrets=True).result() if each["type"] == SECRET_TYPE)
    digests = {each["urn"].rpartition("::")[2]: json.loads(each["inputs"]["digest"]["plaintext"]) for each in stored}
    new = {
        group
        for group, secrets in watched.items()
        if any(digests.get(label) != diffs.secret_digest(value) for label, value in secrets.items())
    }
    return {name: replace(run, has_new_secrets=True) if run.group in new else run for name, run in runs.items()}


def changed(step: Step, stored: Mapping[str, Any]) -> list[str]:
    """The settings and files in which the job differs from its execution. The state knows where a record does not."""
    if step.edit and step.edit.names:
        return step.edit.names
    now = _described(step) if "execution" in stored else {}
    files, earlier = now.get("files", {}), stored.get("files", {})
    settings = (key for key in KEYS if key not in ("execution", "files", "target"))
    names = (name.removeprefix("./") for name in sorted({*files, *earlier}) if files.get(name) != earlier.get(name))
    return [*(key for key in settings if now.get(key) != stored.get(key)), *names] if now else []


def _described(step: Step) -> dict[str, Any]:
    run, kept = step.run, None if step.starts or not step.edit else step.edit.before
    shipped = {name: mark[1:] for name, mark in (kept or run.listing).items()}
    if run.job.requirements and run.requirements:
        shipped.setdefault(run.job.requirements, diffs.short_digest(run.requirements.identity))
    # With their defaults, so that an edit reads `nodes: 1 => 2`.
    written = replace(run, job=run.sweep.job, resumes_once=False) if run.sweep else run
    described = {**written.described(with_defaults=True), "files": diffs.files(shipped)}
    inputs: dict[str, Any] = diffs.shown(described)
    return inputs
