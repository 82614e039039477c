"""The releases that a stack remembers for each job, and whether a run's release has passed in an earlier stack."""

import base64
import hashlib
import json
import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from ..node.errors import listing
from ..node.launch.recording.results import numbers
from ..node.protocol import Provenance
from ..node.system import fingerprint
from ..node.usage import Usage
from ..spec.job import Job
from ..spec.problems import Problem, Refusal, nearest, refusal, refuse_any
from ..spec.promotion import Gate, Promotion
from ..text import secret_files
from . import staleness
from .edits import Edit, Listing, Use
from .run import Run
from .status import RunStatus

FORMAT = 1
MAX_KEPT = 20
MAX_LISTED_FILES = 1000


@dataclass(frozen=True)
class Release:
    run_id: str
    code: str | None
    """The digest of its code, entry point and requirements; None for a script on a volume."""
    entry: Mapping[str, Any]
    image: str | None
    """As written, or a built image's name and the hash of its inputs."""
    files: Mapping[str, str]
    state: str = "queued"
    release: str | None = None
    image_digest: str | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    execution: int = 0
    after: Mapping[str, int] = field(default_factory=dict)
    volumes: Mapping[str, str] = field(default_factory=dict)
    """This and `after` are from its provenance."""
    stale: str = ""
    usage: str = ""
    """Packed, once all its nodes have said which files they used."""
    used: str = ""
    """A digest of those files."""
    names: str = ""
    """A digest of the names of all."""

    @classmethod
    def of(cls, run: Run, code: str | None, files: Listing) -> "Release":
        """With the snapshot of that digest."""
        entry = {"script": run.script, "module": run.job.module, "command": list(run.job.command) or None}
        entry |= {"requirements": run.requirements_digest} if run.requirements else {}
        return cls(run.id_with(code), run.release_with(code), entry, run.image_identity, _in_short(files))

    @classmethod
    def now(cls, run: Run) -> "Release":
        return cls.of(run, run.code_digest, run.listing)

    def with_use(self, usage: Usage, run: Run, files: Listing) -> "Release":
        use = Use(usage, run)
        used = fingerprint({name: mark for name, mark in files.items() if use.reads(name)})[:16]
        return replace(self, usage=usage.packed(), used=used, names=fingerprint(sorted(files))[:16])

    def as_reported(self, summary: Mapping[str, Any]) -> "Release":
        """With the state in an entry of the output `runs`."""
        metrics = dict(numbers(summary.get("metrics") or {}))
        stale = summary.get("stale") or ""
        return replace(self, state=summary["state"], release=summary.get("release"), metrics=metrics, stale=stale)


def updated(history: Sequence[Release], run: Run | None, status: RunStatus, edit: Edit | None = None) -> list[Release]:
    """Newest first: the job's latest run, and before it those that succeeded. `edit` may have that run's files."""
    latest = next((each for each in history if each.run_id == status.run_id), None)
    files = run.listing if run and run.id == status.run_id else edit.before if edit else None
    code = status.origin.code if status.origin else run.code_digest if run else None
    if run and files is not None and run.id_with(code) == status.run_id:
        latest = Release.of(run, code, files)
        latest = latest.with_use(status.usage, run, files) if status.knows_all_use else latest
    if latest is None:
        return list(history)
    made_from = status.provenance or Provenance()
    latest = replace(latest.as_reported(status.summary()), image_digest=status.image_digest)
    latest = replace(latest, execution=status.execution, after=made_from.after, volumes=made_from.files)
    passed = [each for each in history if each.state == "succeeded" and each.release != latest.release]
    return [latest, *(replace(each, files={}) for each in passed)][:MAX_KEPT]


def with_changed_files(history: Sequence[Release], files: Mapping[str, str]) -> list[Release]:
    reasons = (staleness.changed_files(Provenance(files=each.volumes), files) for each in history)
    return [replace(each, stale=why[0]) if why else each for each, why in zip(history, reasons, strict=True)]


def pack(history: Sequence[Release]) -> dict[str, Any]:
    text = json.dumps([asdict(each) for each in history], sort_keys=True)
    return {"format": FORMAT, "packed": base64.b64encode(zlib.compress(text.encode())).decode()}


def unpack(stored: Any) -> list[Release]:
    if not isinstance(stored, Mapping) or stored.get("format") != FORMAT:
        return []
    entries = json.loads(zlib.decompress(base64.b64decode(stored["packed"])))
    return [
        Release(**{each.name: entry[each.name] for each in fields(Release) if each.name in entry}) for entry in entries
    ]


def _in_short(files: Listing) -> dict[str, str]:
    """Short digests by file or, where the files are too many for Pulumi's state, by folder."""
    groupings: tuple[Callable[[str], str], ...] = (
        lambda name: name,
        lambda name: f"{name.rpartition('/')[0] or '.'}/",
        lambda name: f"{name.partition('/')[0] if '/' in name else '.'}/",
    )
    secret = set(secret_files(files))
    for group_of in groupings:
        groups: defaultdict[str, list[str]] = defaultdict(list)
        for name, mark in files.items():
            groups[group_of(name)].append(f"{name!a}{mark[0] == '1'}{'' if name in secret else mark[1:]}")
            if len(groups) > MAX_LISTED_FILES:
                break
        else:
            return {group: hashlib.sha256("".join(parts).encode()).hexdigest()[:8] for group, parts in groups.items()}
    return {"./": fingerprint(files)[:8]}


def passed_release(run: Run, history: Sequence[Release], promotion: Promotion) -> Release:
    """The release in the earlier stack's `history` that lets `run` start. Raises Refusal."""
    path, source, wanted = f"jobs.{run.name}", promotion.stack, Release.now(run)
    if wanted.code is None:
        message = "a script on a volume cannot be promoted, since it can change unseen."
        raise refusal(f"{path}.script", message, "Keep the script in the project.")
    if run.job.runs_its_runtime:
        message = "a runtime's command cannot be promoted, since each stack has its own."
        raise refusal(path, message, "Add script, module or command.")
    same = _same(run, history)
    if history and same is None:
        differences = "; ".join(_differences(history[0], run))
        remedy = f"Run it there first: `pulumi up --stack {source}`. Or undo the change."
        raise refusal(path, f"this is not what ran in {source}: {differences}.", remedy)
    return _passed(run.name, same, promotion)


def _same(run: Run, history: Sequence[Release]) -> Release | None:
    """The one that has this very code, or else the newest that differs from it only in files that it did not use."""
    wanted = Release.now(run)
    fitting = [each for each in history if each.entry == wanted.entry and _has_its_image(each, wanted)]
    exact = next((each for each in fitting if each.code == wanted.code), None)
    return exact or next((each for each in fitting if _used_the_same(each, run, wanted)), None)


def _used_the_same(there: Release, run: Run, wanted: Release) -> bool:
    if not there.usage:
        return False
    here = wanted.with_use(usage := Usage.unpacked([there.usage]), run, run.listing)
    if _lists_each_file(there, here):
        return there.used == here.used and not Use(usage, run).counted(there.files, here.files)
    return (there.used, there.names) == (here.used, here.names)


def _lists_each_file(*releases: Release) -> bool:
    return all(each.files and not any(name.endswith("/") for name in each.files) for each in releases)


def _passed(job: str, release: Release | None, promotion: Promotion) -> Release:
    path, source = f"jobs.{job}", promotion.stack
    if release is None:
        remedy = f"Run it there first: `pulumi up --stack {source}`."
        raise refusal(path, f"it has not run in {source}, or that stack was destroyed.", remedy)
    if release.state in ("failed", "stopped"):
        ending = "failed" if release.state == "failed" else "was stopped"
        raise refusal(path, f"this release {ending} in {source}.", f"See `trainup status --stack {source}`.")
    if release.state != "succeeded":
        message = f"this release is still going in {source}, as of that stack's last `up` ({release.state})."
        raise refusal(path, message, "When it has ended, `trainup promote` takes note of that and goes on.")
    if release.stale:
        raise _stale(job, release.stale, source)
    refuse_any(_missed(job, release, promotion))
    return release


def _stale(job: str, why: str, source: str) -> Refusal:
    remedy = f"Run it again there: `trainup rerun {job} --stack {source}`."
    return refusal(f"jobs.{job}", f"its result in {source} is stale: {why}.", remedy)


def _has_its_image(there: Release, wanted: Release) -> bool:
    """A run in no container says nothing about images."""
    return there.image_digest is None or there.image == wanted.image


def _differences(there: Release, run: Run) -> Iterator[str]:
    here = Release.now(run)
    if there.usage and _lists_each_file(there, here):
        counted = Use(Usage.unpacked([there.usage]), run).counted(there.files, here.files)
        there, here = (
            replace(each, files={n: d for n, d in each.files.items() if n in counted}) for each in (there, here)
        )
    if there.entry.get("requirements") != here.entry.get("requirements"):
        yield "the requirements are not the same"
    for key, value in here.entry.items():
        if there.entry.get(key) != value and key != "requirements":
            yield f"{key} was {there.entry.get(key) or 'not set'} and is {value or 'not set'}"
    if not _has_its_image(there, here):
        yield f"image was {there.image or 'not set'} and is {here.image or 'not set'}"
    changes = {
        "changed": [name for name, digest in here.files.items() if there.files.get(name, digest) != digest],
        "added": sorted(here.files.keys() - there.files.keys()),
        "removed": sorted(there.files.keys() - here.files.keys()),
    }
    yield from (f"{how} {listing(names)}" for how, names in changes.items() if names)


def _missed(job: str, release: Release, promotion: Promotion) -> Iterator[Problem]:
    gates: Mapping[str, Gate] = promotion.gates.get(job, {})
    for metric, gate in gates.items():
        path, value = f"promoteFrom.gates.{job}.{metric}", release.metrics.get(metric)
        remedy = f"Train a better one in {promotion.stack}, or change the gate."
        if value is None:
            message = f"the run in {promotion.stack} reported no such number."
            yield Problem(path, message, nearest(metric, release.metrics, "metrics"))
        elif not math.isfinite(value):
            yield Problem(path, f"it was {value} in {promotion.stack}.", remedy)
        elif gate.min is not None and value < gate.min:
            yield Problem(path, f"it was {value} in {promotion.stack}, and must be at least {gate.min}.", remedy)
        elif gate.max is not None and value > gate.max:
            yield Problem(path, f"it was {value} in {promotion.stack}, and must be at most {gate.max}.", remedy)


def passed_releases(
    starting: Collection[str],
    runs: Mapping[str, Run],
    jobs: Mapping[str, Job],
    histories: Mapping[str, Sequence[Release]],
    promotion: Promotion,
) -> dict[str, Release]:
    """For the `starting` runs. A gate on a later job judges them too, though that job may not start here."""

    def judged(name: str) -> Release | None:
        history = histories.get(name, ())
        return _same(runs[name], history) if name in runs else next(iter(history), None)

    def follows_a_start(name: str, seen: frozenset[str] = frozenset()) -> bool:
        here, there = jobs[name].earlier if name in jobs else (), (history := histories.get(name)) and history[0].after
        return name in starting or any(follows_a_start(each, seen | {name}) for each in {*here, *(there or ())} - seen)

    found, problems = {}, list[Problem]()
    for name in dict.fromkeys([*starting, *filter(follows_a_start, promotion.gates)]):
        try:
            if name in runs:
                found[name] = passed_release(runs[name], histories.get(name, ()), promotion)
            else:
                found[name] = _passed(name, judged(name), promotion)
            # After a rollback, each may have passed on its own, and yet not together.
            for earlier, execution in found[name].after.items():
                if (other := judged(earlier)) and other.execution not in (0, execution):
                    raise _stale(name, f"it came after another run of {earlier} than this one", promotion.stack)
        except Refusal as refused:
            problems += refused.problems
    refuse_any(problems)
    return {name: found[name] for name in starting}
