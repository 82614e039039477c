"""Finds, among all that went wrong in some logs, what went wrong first."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from . import catalogue, tracebacks
from .catalogue import Failure, Level
from .tracebacks import WIDEST, Traceback, Writer, writer_of

# Enough to tell the first from its echoes. Past these, a flood is skipped at full speed.
MAX_MATCHES = 64
MAX_TRACEBACKS = 1000
# An unknown traceback this far before a known cause was survived.
NEAR_LINES = 300
_SUMMARY = "Root Cause (first observed failure):"
# A launcher's report that its child failed, or that it was told to stop.
_SECOND_HAND = re.compile(r"[\w.]*(ChildFailedError|SignalException|ProcessExitedException|KeyboardInterrupt)\b")


@dataclass(frozen=True)
class Finding:
    failure: Failure | None
    """None if it is not in the catalogue."""
    source: str
    number: int
    writer: Writer
    lines: tuple[str, ...]
    is_second_hand: bool = False

    @property
    def level(self) -> Level:
        return self.failure.level if self.failure else Level.ECHO if self.is_second_hand else Level.CAUSE


@dataclass(frozen=True)
class Diagnosis:
    first: Finding
    others: tuple[Finding, ...]
    """One of each further known cause."""

    @property
    def named(self) -> Failure | None:
        return self.first.failure if self.first.level < Level.ECHO else None


def diagnose(logs: Iterable[tuple[str, Iterable[str]]]) -> Diagnosis | None:
    """Takes each log's name and blocks. None means that nothing in them looks like a failure."""
    findings = [finding for name, blocks in logs for finding in _Scan(name).over(blocks)]
    if all(each.failure and each.failure.needs_failure for each in findings):
        return None
    causes = [each for each in findings if each.failure and each.level is Level.CAUSE]
    if causes:
        findings = [each for each in findings if each.failure or _shortly_before(each, causes[0])]
    first = min(findings, key=lambda each: each.level)
    others = {each.failure: each for each in reversed(causes) if each.failure is not first.failure}
    return Diagnosis(first, tuple(reversed(others.values())))


def _shortly_before(unknown: Finding, cause: Finding) -> bool:
    return unknown.source == cause.source and 0 < cause.number - unknown.number < NEAR_LINES


class _Scan:
    def __init__(self, source: str) -> None:
        self._source = source
        self._collector = tracebacks.Collector()
        self._matches: Counter[str] = Counter()
        self._findings: list[Finding] = []
        self._summary = ""  # torchrun's, which names the rank that failed first
        self._lines = 0

    def over(self, blocks: Iterable[str]) -> list[Finding]:
        for block in blocks:
            self._block(block)
        found = sorted([*self._findings, *map(self._of, self._collector.found)], key=lambda each: each.number)
        summary = "\n".join(self._summary.splitlines()[:12])
        rank, host = re.search(r"rank +: (\d+)", summary), re.search(r"host +: (\S+)", summary)
        blamed = Writer(int(rank[1]) if rank else None, host[1] if host else None)
        return [
            replace(each, writer=each.writer | blamed) if each.writer.rank in (None, blamed.rank) else each
            for each in found
        ]

    def _block(self, block: str) -> None:
        collecting = len(self._collector.found) < MAX_TRACEBACKS and (self._collector.open or tracebacks.START in block)
        wanted = [each for each in catalogue.failures() if self._matches[each.id] < MAX_MATCHES]
        present = [each for each in wanted if any(sign.text in block for sign in each.signs)]
        if len(self._summary) < 4000:
            self._summary += block if self._summary else block.partition(_SUMMARY)[2]
        if collecting or present:
            for number, line in enumerate(block.split("\n")[:-1], self._lines + 1):
                inside = self._collector.feed(number, line[: 10 * WIDEST]) if collecting else None
                if failure := catalogue.best_match(line, present):
                    self._matched(failure, number, line, inside)
        self._lines += block.count("\n")

    def _matched(self, failure: Failure, number: int, line: str, inside: Traceback | None) -> None:
        if inside and (not inside.message or _gives_its_reason_late(inside)):
            return  # A traceback is judged as a whole, by its last exception.
        if self._matches[failure.id] < MAX_MATCHES:
            self._findings.append(Finding(failure, self._source, number, writer_of(line), (_around(failure, line),)))
        self._matches[failure.id] += 1

    def _of(self, traceback: Traceback) -> Finding:
        late = traceback.message if _gives_its_reason_late(traceback) else []
        lines_of_it = [traceback.exception, *late]
        fitting = filter(None, (catalogue.best_match(line, catalogue.failures()) for line in lines_of_it))
        failure = min(fitting, key=lambda each: each.level, default=None)
        lines = tuple(line[:WIDEST] for line in [*traceback.lines, *filter(None, late)])
        is_second_hand = _SECOND_HAND.match(traceback.exception) is not None
        return Finding(failure, self._source, traceback.number, traceback.writer, lines, is_second_hand)


def _gives_its_reason_late(traceback: Traceback) -> bool:
    """After any other exception, the next lines are taken for other output."""
    return "NCCL" in traceback.exception


def _around(failure: Failure, line: str) -> str:
    at = min(line.find(sign.text) for sign in failure.signs if sign.text in line)
    start = max(0, at - WIDEST // 2)
    return line[start : start + WIDEST].strip()
