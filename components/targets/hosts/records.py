"""One status for each job, from the records of the hosts that it was placed on."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ...machines.errors import HostError
from ...node.launch import report
from ...node.provision.system import Json
from ...runs.status import RunStatus


def placed_on(status: RunStatus) -> list[str]:
    """The execution's hosts, in the order of their node ranks."""
    return list(status.native["notes"]["hosts"]) if status.native else []


def ticket_of(status: RunStatus) -> str:
    return str(status.native["notes"]["ticket"])


def statuses(answers: Mapping[str, Json | HostError], expected: Iterable[str]) -> dict[str, RunStatus]:
    """`answers` are the hosts' replies to `runs`. A job in `expected` that has no record may be on a silent host."""
    silent = {host: answer for host, answer in answers.items() if isinstance(answer, HostError)}
    heard = [answer for answer in answers.values() if not isinstance(answer, HostError)]
    waiting = {ticket for answer in heard for ticket in answer["waiting"]}
    reports: dict[str, list[Json]] = {}
    for answer in heard:
        for job, each in answer["jobs"].items():
            reports.setdefault(job, []).append(each)
    found = {job: _status(each, silent, waiting) for job, each in sorted(reports.items())}
    for job in expected if silent else ():
        found.setdefault(job, RunStatus(job, "", 0, "unknown", cause=_silence(silent)))
    return found


def _status(reports: list[Json], silent: Mapping[str, HostError], waiting: set[str]) -> RunStatus:
    # A host that rejoins the stack brings closed records with it, whose numbers may have been used again since.
    latest = max(reports, key=lambda each: (each["open"], each["execution"]))
    ticket = latest["notes"]["ticket"]
    status = RunStatus.from_report(report.combine([each for each in reports if each["notes"]["ticket"] == ticket]))
    status = replace(status, image_digest=latest["notes"]["imageDigest"])
    lost = {host: silent[host] for host in placed_on(status) if host in silent}
    if lost and status.open and status.state != "succeeded":
        others = f"\nThe other hosts say: {status.state}. {status.cause}".rstrip()
        return replace(status, state="unknown", cause=_silence(lost) + others)
    if ticket in waiting and status.ended:
        # An `up` was cut short between two hosts, and the first gave up waiting. The job has not had its run.
        return replace(status, open=False)
    return status


def _silence(silent: Mapping[str, HostError]) -> str:
    return " ".join(f"{host}: {error.message}" for host, error in silent.items())
