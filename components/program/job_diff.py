"""A job's inputs in the state. They describe the execution that it has, so their diff is that of the next one."""

import os
import shlex
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import pulumi
from pydantic import SecretStr

from .. import diffs
from ..runs.lifecycle import Action, Step
from ..runs.run import Run
from ..spec.job import Job
from ..targets.backend import Resources
from ..text import SECRET_FILE
from .state import JOB_TYPE, SECRET_TYPE

KEYS = (*(each.alias or name for name, each in Job.model_fields.items()), "execution", "files", "target")
# They say what `up` does, and nothing about the run.
_NOT_SHOWN = {"wait", "interrupt", "enabled", "keep_output"}


def stored_in(previous: Resources) -> dict[str, Mapping[str, Any]]:
    return {each["urn"].rpartition("::")[2]: each.get("inputs", {}) for each in previous if each["type"] == JOB_TYPE}


def inputs(step: Step, stored: Mapping[str, Any], details: Mapping[str, Any]) -> dict[str, Any]:
    """`details` are the target's."""
    if step.starts or (step.action is Action.KEEP and stored.get("execution") != step.execution):
        return {**_described(step), **diffs.shown({"target": None if "kubernetes" in step.run.sealed else details})}
    return dict(stored)


def declare_secrets(job: pulumi.Resource, run: Run) -> None:
    """Each is a resource, since Pulumi's diff hides which of a resource's secrets has changed."""
    secrets = {f"env.{name}": value for name, value in run.secret_env.items()}
    shipped = run.snapshot.digests if run.snapshot else {}
    secrets |= {f"files.{name}": digest for name, digest in shipped.items() if SECRET_FILE.fullmatch(name)}
    for name, value in secrets.items():
        label, digest = f"{run.name}.{quote(os.fsencode(name))}", {"digest": diffs.shown(SecretStr(value))}
        pulumi.ComponentResource(SECRET_TYPE, label, digest, pulumi.ResourceOptions(parent=job)).register_outputs({})


def changed(step: Step, stored: Mapping[str, Any]) -> list[str]:
    """The settings and files in which the job differs from the execution that it has."""
    now = _described(step) if "execution" in stored else {}
    files, earlier = now.get("files", {}), stored.get("files", {})
    settings = (key for key in KEYS if key not in ("execution", "files", "target"))
    names = (name.removeprefix("./") for name in sorted({*files, *earlier}) if files.get(name) != earlier.get(name))
    return [*(key for key in settings if now.get(key) != stored.get(key)), *names] if now else []


def _described(step: Step) -> dict[str, Any]:
    run, job = step.run, step.run.job
    # With their defaults, so that an edit reads `nodes: 1 => 2`.
    plain = diffs.inputs_of(job, exclude_defaults=False, exclude={*_NOT_SHOWN, "kubernetes", "env"})
    shipped = dict(run.snapshot.digests) if run.snapshot else {}
    if job.requirements and run.requirements is not None:
        shipped.setdefault(job.requirements, diffs.short_digest(run.requirements))
    more = {
        "command": shlex.join(job.command) or None,
        "args": shlex.join(job.args) or None,
        "env": {name: value if isinstance(value, str) else "[secret]" for name, value in job.env.items()},
        "image": run.image_identity,
        "kubernetes": diffs.inputs_of(job.kubernetes),
        "files": diffs.files(shipped),
        "execution": step.execution,
    }
    return {**plain, **diffs.shown(more), **dict.fromkeys(run.sealed, "[secret]")}
