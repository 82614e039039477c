"""One status for each execution, from the reports of the hosts that it was placed on."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ...machines.errors import HostError
from ...node.protocol import Event, Json, Notes, Report, RunRecord, from_json
from ...runs.events import fold
from ...runs.status import RunStatus


def executions(answers: Mapping[str, Json | HostError], expected: Iterable[str]) -> list[RunStatus]:
    """`answers` are the hosts' replies to `runs`. A job in `expected` that has no record may be on a silent host."""
    silent = {host: answer for host, answer in answers.items() if isinstance(answer, HostError)}
    heard = {host: answer for host, answer in answers.items() if not isinstance(answer, HostError)}
    waiting = {launch_id for answer in heard.values() for launch_id in answer["waiting"]}
    groups: dict[tuple[str, int, str], dict[str, Report]] = {}
    for host, answer in heard.items():
        for report in (from_json(Report, each) for each in answer["reports"]):
            record = report.record
            groups.setdefault((record.job, record.execution, record.notes.launch_id), {})[host] = report
    # A host that rejoins the stack brings closed records with it, whose numbers may have been used again since.
    joined = sorted(
        map(_joined, groups.values()), key=lambda each: (each.open, each.record.execution, each.record.run_id)
    )
    found: dict[tuple[str, int], RunStatus] = {}
    for each in joined:
        found.pop((each.record.job, each.record.execution), None)
        found[each.record.job, each.record.execution] = _status(each, silent, waiting)
    unseen = [job for job in expected if silent and not any(job == other for other, _ in found)]
    unknown = [fold(Report(RunRecord(job, "", 0), _unreachable(silent, silent))) for job in unseen]
    return [*sorted(found.values(), key=lambda each: each.job), *(replace(each, is_damaged=False) for each in unknown)]


def _joined(reports: Mapping[str, Report]) -> Report:
    """Paths are those of the lowest node."""
    hosts = sorted(reports, key=lambda host: list(reports[host].record.ranks))
    record = reports[hosts[0]].record
    if not record.run_id:
        record = replace(record, nodes=len(hosts), notes=Notes("damaged", hosts))
    events = [event for host in hosts for event in reports[host].events]
    return Report(record, events, any(each.open for each in reports.values()))


def _status(report: Report, silent: Mapping[str, HostError], waiting: set[str]) -> RunStatus:
    notes = report.record.notes
    status = fold(replace(report, events=[*report.events, *_unreachable(notes.hosts, silent)]))
    # An `up` was cut short between two hosts, and the first gave up waiting. The job has not had its run.
    return replace(status, open=False) if notes.launch_id in waiting and status.ended else status


def _unreachable(hosts: Iterable[str], silent: Mapping[str, HostError]) -> list[Event]:
    lost = ((rank, host) for rank, host in enumerate(hosts) if host in silent)
    return [Event("unreachable", rank, text=f"{host}: {silent[host].message}") for rank, host in lost]
