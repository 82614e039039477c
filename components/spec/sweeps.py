"""A job with a `matrix` stands for its trials, which are ordinary jobs."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from hashlib import sha256

from .job import Job
from .problems import Problem, nearest

MAX_TRIALS = 500
_LONGEST_NAME = 63
_VALUE = re.compile(r"\$\$\{|\$\{matrix\.([^}]*)(\}?)")


@dataclass(frozen=True)
class Sweep:
    name: str
    job: Job
    """As written."""
    trials: Mapping[str, Job]


def expand(name: str, job: Job) -> Sweep:
    """Call it for a job that has no `problems`."""
    keys = sorted(job.matrix)
    combinations = (dict(zip(keys, each, strict=True)) for each in itertools.product(*map(job.matrix.get, keys)))  # type: ignore[arg-type]
    return Sweep(name, job, {trial_name(name, values): _trial(job, values) for values in combinations})


def trial_name(sweep: str, values: Mapping[str, str]) -> str:
    """It depends on no other trial. A digest tells apart what a name cannot hold, and what differs only in case."""
    exact = "-".join([sweep, *(f"{key}-{value}" for key, value in values.items())])
    is_plain = all(re.fullmatch(r"[a-z0-9_.]+|-?[\d.]+(e-\d+)?", value) for value in values.values())
    if is_plain and len(exact) <= _LONGEST_NAME:
        return exact
    digest = sha256(ascii([sweep, *values.items()]).encode()).hexdigest()[:6]
    return f"{re.sub(r'[^A-Za-z0-9_.]+', '-', exact)[: _LONGEST_NAME - 7].rstrip('-')}-{digest}"


def _trial(job: Job, values: Mapping[str, str]) -> Job:
    def filled(text: str) -> str:
        return _VALUE.sub(lambda found: found[0] if found[1] is None else values[found[1]], text)

    changes = {
        "command": tuple(map(filled, job.command)),
        "args": tuple(map(filled, job.args)),
        "env": {key: filled(value) if isinstance(value, str) else value for key, value in job.env.items()},
        "links": {key: filled(target) for key, target in job.links.items()},
    }
    return job.model_copy(update={**changes, "matrix": {}, "best": None})


def problems(name: str, job: Job) -> Iterator[Problem]:
    path = f"jobs.{name}.matrix"
    if (count := math.prod(map(len, job.matrix.values()))) > MAX_TRIALS:
        remedy = "Leave some values out, or split it into several sweeps."
        yield Problem(path, f"it makes {count:,} trials, and a sweep can have {MAX_TRIALS}.", remedy)
    found = [each for text in job.texts_of_trials for each in _VALUE.finditer(text) if each[1] is not None]
    for each in found:
        if not each[2]:
            yield Problem(f"jobs.{name}", f"{each[0]} is mistyped.", "Write ${matrix.KEY}, or $${ for ${.")
        elif each[1] not in job.matrix:
            yield Problem(f"jobs.{name}", f"{each[0]} names no key of its matrix.", nearest(each[1], job.matrix))
    for key in sorted(job.matrix.keys() - {each[1] for each in found}):
        remedy = f"Write ${{matrix.{key}}} in its args, env, command or links."
        yield Problem(f"{path}.{key}", "nothing uses it, so its trials would all be the same.", remedy)
    for key in ("script", "module", "code", "image", "requirements"):
        if "${matrix." in (getattr(job, key) or ""):
            yield Problem(f"jobs.{name}.{key}", "it is the same for all trials.", "Vary args, env, command or links.")
