"""The runs on SSH hosts."""

import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from ...machines import errors
from ...machines.errors import HostError
from ...machines.fleet import Fleet
from ...machines.reach import Remote, ask_all, on_each
from ...machines.ssh.client import Client
from ...node.launch.group.watchdog import go_on
from ...node.protocol import Event, Json, Notes, Report, RunRecord, from_json
from ...node.provision.runs import LAUNCH_ID
from ...runs.events import fold
from ...runs.run import Run
from ...runs.status import RunStatus
from ...spec.problems import refusal, refuse_any
from ..backend import Backend, Listing, LogBatch, Stack
from ..disks import MachineDisk, Place, beside_the_logs, folders
from . import requests


class HostsBackend(Backend):
    poll_seconds = 0.25

    def __init__(self, stack: Stack) -> None:
        super().__init__(stack)
        self.fleet = Fleet(stack.settings.target, stack.settings.volumes, stack.home, stack.folder, stack.name)

    def render(self, runs: Mapping[str, Run]) -> str:
        return requests.render(self.stack, self.fleet, runs)

    def list(self, job: str | None = None) -> Listing:
        answers = on_each(self.fleet.hosts.values(), lambda host: host.glance("runs.listing", job=job))
        copied = sorted(each for answer in answers.values() if isinstance(answer, dict) for each in answer["files"])
        volumes = self.fleet.volumes.items()
        files = {name: version for version, root in copied for name, each in volumes if each.mount == root}
        expected = [name for name, each in self.stack.settings.jobs.items() if each.enabled and job in (None, name)]
        executions = executions_in(answers, expected, self.fleet.abandoned)
        latest = {each.job: each for each in executions}
        return Listing(executions if job else [*latest.values()], files, [*errors.problems(answers)])

    def logs(self, status: RunStatus, cursor: Any = None, tail: int | None = None) -> LogBatch:
        def read(host: Remote) -> Json:
            return host.call("runs.logs", job=status.job, execution=status.execution, offsets=cursor or {}, tail=tail)

        answers = self._on_its_hosts(status, read)
        heard = [answer for answer in answers.values() if not isinstance(answer, HostError)]
        if not heard:
            refuse_any(errors.problems(answers))
        return LogBatch.of_launchers({rank: log for each in heard for rank, log in each.items()}, cursor or {})

    def exec(self, status: RunStatus, rank: int, command: Sequence[str]) -> int:
        if not (host := self.fleet.hosts.get(status.notes.hosts[rank])):
            raise refusal("", f"Node {rank} of {status.job} is on {status.notes.hosts[rank]}, which is not in use.")
        tty, in_container = sys.stdin.isatty() and sys.stdout.isatty(), self.stack.settings.target.runtime == "docker"
        about: Json = {"job": status.job, LAUNCH_ID: status.notes.launch_id, "inContainer": in_container, "tty": tty}
        words = ask_all([host], lambda _: host.call("containers.shell_command", **about))[host.name]["words"]
        with tempfile.TemporaryDirectory(prefix="trainup-ssh-") as folder:
            client = Client(host.hop, Path(folder))
            ssh = client.argv("-o", "LogLevel=ERROR", *["-t"] * tty)
            return subprocess.run([*ssh, shlex.join([*words, *command])], env=client.environment()).returncode

    def inspect(self, status: RunStatus) -> str:
        first = [self.fleet.hosts[name] for name in status.notes.hosts[:1] if name in self.fleet.hosts]
        answers = ask_all(first, lambda host: host.call("runs.inspect", job=status.job, execution=status.execution))
        return "".join(answer["text"] for answer in answers.values())

    def stop(self, status: RunStatus) -> RunStatus:
        # The stragglers of a run that has failed are to say so too.
        cause = status.cause * (status.state == "failed" or status.is_waiting)
        about: Json = {LAUNCH_ID: status.notes.launch_id, "cause": cause}

        def stop(host: Remote) -> Json:
            if status.is_waiting:  # which takes no time, and there may be hundreds
                return host.call("runs.stop", job=status.job, **about)
            with host.apart() as call:
                return call("runs.stop", job=status.job, **about)

        refuse_any(errors.problems(self._on_its_hosts(status, stop)))
        return self.list(status.job).latest[status.job]

    def places(self, status: RunStatus) -> Sequence[Place]:
        found: dict[tuple[str, str], Place] = {}
        for name, record in (status.native or {}).items():
            host, node = self.fleet.hosts[name], min(record.ranks, default=0)
            for place in folders(_disk(host), record.output, record.cwd, node):
                holder, path = self._holder(place.path) or (host, place.path)
                found.setdefault((holder.name, path), replace(place, disk=_disk(holder), path=path))
            found |= {(name, each.path): each for each in beside_the_logs(_disk(host), record.logs, node)}
        return list(found.values())

    def _holder(self, path: str) -> tuple[Remote, str] | None:
        """For a path on a volume. A share's server has its files after `destroy` too."""
        from ...machines.setup import home_of

        for name, volume in self.fleet.volumes.items():
            if path.startswith(f"{volume.mount}/"):
                if volume.kind == "samba" and volume.server and isinstance(self._facts.get(volume.server), HostError):
                    refuse_any(errors.problems(self._facts))
                heard = [
                    host for each, host in self.fleet.hosts.items() if not isinstance(self._facts[each], HostError)
                ]
                served = volume.path if volume.kind == "samba" else None
                return home_of(name, volume, heard), (served or volume.mount) + path.removeprefix(volume.mount)
        return None

    @cached_property
    def _facts(self) -> Mapping[str, object]:
        return on_each(self.fleet.hosts.values(), lambda host: host.facts)

    def close(self) -> None:
        vars(self).pop("_facts", None)

    def _on_its_hosts(self, status: RunStatus, work: Callable[[Remote], Json]) -> dict[str, Json | HostError]:
        if not status.notes.hosts:
            raise refusal(f"jobs.{status.job}", f"no host that answers has a record of it. {status.cause}")
        return on_each((self.fleet.hosts[name] for name in status.notes.hosts if name in self.fleet.hosts), work)


@cache
def _disk(host: Remote) -> MachineDisk:
    def call(verb: str, message: Json) -> Json:
        with errors.refusing(host.name), host.apart() as apart:
            return apart(f"disk.{verb}", **message)

    return MachineDisk(call)


def executions_in(
    answers: Mapping[str, Json | HostError], expected: Iterable[str], abandoned: Collection[str] = ()
) -> list[RunStatus]:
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
    joined = [(_joined(reports), reports) for reports in groups.values()]
    joined.sort(key=lambda pair: (pair[0].open, pair[0].record.execution, pair[0].record.run_id))
    found: dict[tuple[str, int], RunStatus] = {}
    for each, reports in joined:
        records = {host: reports[host].record for host in _in_order(reports)}
        found.pop((each.record.job, each.record.execution), None)
        found[each.record.job, each.record.execution] = _status(_without(abandoned, each), records, silent, waiting)
    unseen = [job for job in expected if silent and not any(job == other for other, _ in found)]
    unknown = [fold(Report(RunRecord(job, "", 0), _unreachable(silent, silent))) for job in unseen]
    return [*sorted(found.values(), key=lambda each: each.job), *(replace(each, is_damaged=False) for each in unknown)]


def _in_order(reports: Mapping[str, Report]) -> list[str]:
    return sorted(reports, key=lambda host: list(reports[host].record.ranks))


def _joined(reports: Mapping[str, Report]) -> Report:
    """Paths are those of the lowest node."""
    hosts = _in_order(reports)
    record = reports[hosts[0]].record
    if not record.run_id:
        record = replace(record, nodes=len(hosts), notes=Notes("damaged", hosts))
    events = [event for host in hosts for event in reports[host].events]
    return Report(record, events, any(each.open for each in reports.values()))


def _without(abandoned: Collection[str], report: Report) -> Report:
    """A run cannot go on without one of its hosts."""
    record = report.record
    lost = [(rank, host) for rank, host in enumerate(record.notes.hosts) if host in abandoned]
    if not lost or fold(report).ended:
        return report
    rank, host = lost[0]
    at = max((each.at or 0 for each in report.events), default=None)
    end = Event("failed", rank, at, text=f"Its host {host} was abandoned.\n  {go_on(record.job)}", agreed=True)
    return replace(report, events=[*report.events, end])


def _status(
    report: Report, records: Mapping[str, RunRecord], silent: Mapping[str, HostError], waiting: set[str]
) -> RunStatus:
    notes = report.record.notes
    status = fold(replace(report, events=[*report.events, *_unreachable(notes.hosts, silent)]), records)
    # An `up` was cut short between two hosts, and the first gave up waiting. The job has not had its run.
    return replace(status, open=False) if notes.launch_id in waiting and status.ended else status


def _unreachable(hosts: Iterable[str], silent: Mapping[str, HostError]) -> list[Event]:
    lost = ((rank, host) for rank, host in enumerate(hosts) if host in silent)
    return [Event("unreachable", rank, text=f"{host}: {silent[host].message}") for rank, host in lost]
