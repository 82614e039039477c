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
    heard = {host: answer for host, answer in answers.items() if not isinstance(answer, HostError)}
    waiting = {ticket for answer in heard.values() for ticket in answer["waiting"]}
    reports: dict[str, dict[str, Json]] = {}
    for host, answer in heard.items():
        for job, each in answer["jobs"].items():
            reports.setdefault(job, {})[host] = each
    found = {job: _status(each, silent, waiting) for job, each in sorted(reports.items())}
    for job in expected if silent else ():
        found.setdefault(job, RunStatus(job, "", 0, "unknown", cause=_silence(silent)))
    return found


def _status(reports: Mapping[str, Json], silent: Mapping[str, HostError], waiting: set[str]) -> RunStatus:
    # A host that rejoins the stack brings closed records with it, whose numbers may have been used again since.
    latest = max(reports.values(), key=lambda each: (each["open"], each["execution"], bool(each["notes"])))
    if not latest["notes"]:
        hosts = [host for host, each in reports.items() if each["execution"] == latest["execution"]]
        hosts.sort(key=lambda host: reports[host]["ranks"])
        whole = report.combine([reports[host] for host in hosts])
        return RunStatus.from_report({**whole, "notes": {"hosts": hosts, "ticket": "damaged"}})
    ticket = latest["notes"]["ticket"]
    parts = [each for each in reports.values() if each["notes"].get("ticket") == ticket]
    status = replace(RunStatus.from_report(report.combine(parts)), image_digest=latest["notes"]["imageDigest"])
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
