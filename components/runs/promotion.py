"""Whether an earlier stack vouches for a run."""

from collections.abc import Iterator, Mapping, Sequence

from ..spec.problems import Problem, Refusal, nearest, refusal, refuse_any
from ..spec.promotion import Gate, Promotion
from .releases import Release
from .run import Run

MAX_NAMED_FILES = 8


def voucher(run: Run, history: Sequence[Release], promotion: Promotion) -> Release:
    """The release in the earlier stack's `history` that lets `run` start. Raises Refusal."""
    path, source, wanted = f"jobs.{run.name}", promotion.stack, Release.of(run)
    run_there = f"Run it there first: `pulumi up --stack {source}`."
    if wanted.code is None:
        message = "a script on a volume cannot be promoted, since it can change unseen."
        raise refusal(f"{path}.script", message, "Keep the script in the project.")
    if not history:
        raise refusal(path, f"it has not run in {source}, or that stack was destroyed.", run_there)
    same = next((each for each in history if each.code == wanted.code and _has_its_image(each, wanted)), None)
    if same is None:
        differences = "; ".join(_differences(history[0], wanted))
        raise refusal(path, f"this is not what ran in {source}: {differences}.", f"{run_there} Or undo the change.")
    if same.state in ("failed", "stopped"):
        ending = "failed" if same.state == "failed" else "was stopped"
        raise refusal(path, f"this release {ending} in {source}.", f"See `trainup status --stack {source}`.")
    if same.state != "succeeded":
        message = f"this release is still going in {source}, as of that stack's last `up` ({same.state})."
        raise refusal(path, message, "When it has ended, `trainup promote` takes note of that and goes on.")
    refuse_any(_missed(run.name, same, promotion))
    return same


def _has_its_image(there: Release, wanted: Release) -> bool:
    """A run in no container says nothing about images."""
    return there.image_digest is None or there.image == wanted.image


def _differences(there: Release, here: Release) -> Iterator[str]:
    for key, value in here.entry.items():
        if there.entry.get(key) != value:
            yield f"{key} was {there.entry.get(key) or 'not set'} and is {value or 'not set'}"
    if not _has_its_image(there, here):
        yield f"image was {there.image or 'not set'} and is {here.image or 'not set'}"
    changes = {
        "changed": [name for name, digest in here.files.items() if there.files.get(name, digest) != digest],
        "added": sorted(here.files.keys() - there.files.keys()),
        "removed": sorted(there.files.keys() - here.files.keys()),
    }
    for how, names in changes.items():
        if names:
            more = f" and {len(names) - MAX_NAMED_FILES} more" if names[MAX_NAMED_FILES:] else ""
            yield f"{how} {', '.join(names[:MAX_NAMED_FILES])}{more}"


def _missed(job: str, release: Release, promotion: Promotion) -> Iterator[Problem]:
    gates: Mapping[str, Gate] = promotion.gates.get(job, {})
    for metric, gate in gates.items():
        path, value = f"promoteFrom.gates.{job}.{metric}", release.metrics.get(metric)
        remedy = f"Train a better one in {promotion.stack}, or change the gate."
        if value is None:
            message = f"the run in {promotion.stack} reported no such number."
            yield Problem(path, message, nearest(metric, release.metrics, "metrics"))
        elif gate.min is not None and value < gate.min:
            yield Problem(path, f"it was {value} in {promotion.stack}, and must be at least {gate.min}.", remedy)
        elif gate.max is not None and value > gate.max:
            yield Problem(path, f"it was {value} in {promotion.stack}, and must be at most {gate.max}.", remedy)


def vouchers(
    runs: Sequence[Run], histories: Mapping[str, Sequence[Release]], promotion: Promotion
) -> dict[str, Release]:
    found, problems = {}, list[Problem]()
    for run in runs:
        try:
            found[run.name] = voucher(run, histories.get(run.name, ()), promotion)
        except Refusal as refused:
            problems += refused.problems
    refuse_any(problems)
    return found
