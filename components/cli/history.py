"""`trainup history`."""

import json
import math
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from ..node.launch.recording.results import numbers
from ..node.protocol import Origin
from ..runs.status import RunStatus
from ..spec.problems import nearest, refusal
from . import report
from .stacks import Observed

_METRICS_SHOWN = 3
_WIDEST_SETTINGS = 100
_HIGHER_IS_BETTER = re.compile(
    r"acc|f1|bleu|rouge|psnr|ssim|auc|iou|map|reward|recall|precision|score|top\d|per_?second"
)


def show(observed: Observed, job: str | None, sort: str | None, *, as_json: bool) -> None:
    rows = [*observed.executions([job]).values()] if job and ":" in job else observed.history([job] if job else [])
    for warning in observed.warnings:
        print(warning, file=sys.stderr)
    rows = _sorted(rows, sort) if sort else rows
    if as_json:
        print(json.dumps([entry(each) for each in rows], indent=2))
    elif rows:
        report.print_columns(list(_table(rows, sort)))
    else:
        print(f"{job or 'No job'} has {'not ' * bool(job)}run in the stack {observed.stack.name}.")


def entry(status: RunStatus) -> dict[str, Any]:
    origin, facts = status.origin or Origin(), status.facts
    restarts = (each for each in status.events if each.kind == "restarted" and each.rank == 0)
    return {
        "job": status.job,
        **report.fields(status),
        "seconds": (seconds := report.seconds_of(status)) and round(seconds, 3),
        "settings": status.origin and origin.settings,
        "code": origin.code,
        "commit": origin.commit,
        "dirty": origin.is_dirty if origin.commit else None,
        "imageDigest": status.image_digest,
        "python": facts.get("python"),
        "torch": facts.get("torch"),
        "hosts": facts.get("hosts") or list(status.notes.hosts),
        "gpuModels": facts.get("gpus", {}),
        "restarts": [{"at": report.moment(each.at), "cause": each.text} for each in restarts],
    }


def commit_of(status: RunStatus) -> str:
    origin = status.origin or Origin()
    return (origin.commit or "")[:7] + "+dirty" * origin.is_dirty


def flat_settings(status: RunStatus) -> dict[str, str]:
    """By dotted name, and each option in `args` and `command` by its own."""
    return dict(_flat(status.origin.settings if status.origin else {}))


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        elif not prefix and key in ("args", "command"):
            yield from _options(key, value).items()
        else:
            yield prefix + key, value if isinstance(value, str) else json.dumps(value)


def _options(setting: str, line: str) -> dict[str, str]:
    found: dict[str, list[str]] = {}
    key = setting
    for word in shlex.split(line):
        if option := re.fullmatch(r"(--?[A-Za-z][\w.-]*)(?:=(.*))?|([A-Za-z+][\w./+-]*)=(.*)", word, re.DOTALL):
            key, value = option[1] or option[3], option[2] or option[4]
            found.setdefault(key, []).extend([value] if value else [])
            key = setting if value else key
        else:
            found.setdefault(key, []).append(word)
    return {key: " ".join(values) or "yes" for key, values in found.items()}


def _sorted(rows: list[RunStatus], metric: str) -> list[RunStatus]:
    """The best first, and last those that have no such number."""
    values = [dict(numbers(each.metrics)) for each in rows]
    known = {name for each in values for name in each}
    name = metric if metric in known else re.sub("^(min|max):", "", metric)
    if rows and name not in known:
        raise refusal("--sort", f"no execution has the metric {name}.", nearest(name, known, "metrics"))
    is_likely = _HIGHER_IS_BETTER.search(name.lower()) and "loss" not in name.lower()
    sign = -1 if metric.startswith("max:") or (metric == name and is_likely) else 1
    keys = [sign * value if math.isfinite(value := each.get(name, math.nan)) else math.inf for each in values]
    return [row for _, row in sorted(zip(keys, rows, strict=True), key=lambda pair: pair[0])]


def _table(rows: Sequence[RunStatus], sort: str | None) -> Iterator[Sequence[str]]:
    settings = [flat_settings(each) for each in rows]
    alike: dict[str, set[tuple[str, str]]] = {}
    for status, own in zip(rows, settings, strict=True):
        if status.origin:
            group = status.sweep or status.job
            alike[group] = alike.get(group, set(own.items())) & own.items()
    first = sort and re.sub("^(min|max):", "", sort)
    yield "RUN", "STARTED", "TIME", "STATE", "COMMIT", "SETTINGS", "METRICS"
    for status, own in zip(rows, settings, strict=True):
        common = alike.get(status.sweep or status.job, set())
        differing = " ".join(f"{key}={value}" for key, value in own.items() if (key, value) not in common)
        yield (
            status.name,
            f"{datetime.fromtimestamp(status.started_at):%Y-%m-%d %H:%M}" if status.started_at else "",
            report.elapsed(status),
            status.state + f", attempt {status.attempt}" * (status.attempt > 1),
            commit_of(status),
            differing if len(differing) <= _WIDEST_SETTINGS else f"{differing[: _WIDEST_SETTINGS - 3]}...",
            report.metrics_in_short(status, _METRICS_SHOWN, first),
        )
