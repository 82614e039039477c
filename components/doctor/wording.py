"""A diagnosis in words."""

from typing import Any

from . import reading
from .catalogue import Level
from .diagnosis import Diagnosis, Finding, diagnose

KNOWN_LINES = 5
UNKNOWN_LINES = 40


def advice(cause: str) -> str:
    """What to add to the launcher's account of a failure, which shows the rank and its lines already."""
    found = diagnose([("", reading.lines_of([cause]))])
    if found and found.first.failure:
        return "\n".join(_verdict(found))
    return "Cause: unknown; it is not a failure that trainup knows." if found else ""


def as_text(diagnosis: Diagnosis | None) -> str:
    if diagnosis is None:
        return "No failure found."
    first = diagnosis.first
    heading = "Noticed by" if first.level is Level.ECHO else "Failed first"
    lines = [f"{heading}: {_where(first)}", "", *(f"    {line}" for line in _shown(first)), "", *_verdict(diagnosis)]
    lines += [f"Also at {_where(other)}: {other.failure.cause}" for other in diagnosis.others[:5] if other.failure]
    return "\n".join(lines)


def as_data(diagnosis: Diagnosis | None) -> dict[str, Any]:
    if diagnosis is None:
        return {"verdict": "healthy"}
    first, named = diagnosis.first, diagnosis.named
    return {
        "verdict": "known" if named else "unknown",
        "id": named and named.id,
        "cause": named and named.cause,
        "remedy": named and named.remedy,
        "rank": first.writer.rank,
        "host": first.writer.host,
        "file": first.source,
        "line": first.number,
        "lines": _shown(first),
        "also": [other.failure.id for other in diagnosis.others if other.failure],
    }


def _verdict(diagnosis: Diagnosis) -> list[str]:
    if failure := diagnosis.first.failure:
        return [f"Cause: {'' if diagnosis.named else 'unknown. '}{failure.cause}", f"Remedy: {failure.remedy}"]
    if diagnosis.first.is_second_hand:
        return ["Cause: unknown. This is only the launcher's report; give the logs of all ranks."]
    return ["Cause: unknown. This is the first traceback."]


def _where(finding: Finding) -> str:
    rank, host = finding.writer.rank, finding.writer.host
    who = " on ".join(part for part in (rank is not None and f"rank {rank}", host) if part)
    place = f"{finding.source}, line {finding.number}"
    return f"{who} ({place})" if who else place


def _shown(finding: Finding) -> list[str]:
    lines = finding.lines[-(KNOWN_LINES if finding.failure else UNKNOWN_LINES) :]
    return ["".join(filter(str.isprintable, line.expandtabs())) for line in lines]
