"""Reads and stops runs over SSH."""

from collections.abc import Callable, Iterable
from typing import Any

from ...machines import errors
from ...machines.errors import HostError
from ...machines.fleet import Fleet
from ...machines.reach import Remote, on_each
from ...node.provision.system import Json
from ...runs.status import RunStatus
from ...spec.problems import Problem, refusal, refuse_any
from ..base import LogBatch, Observer, Stack
from . import records


class HostsObserver(Observer):
    poll_seconds = 0.25

    def __init__(self, stack: Stack) -> None:
        settings = stack.settings
        self.fleet = Fleet(settings.target, settings.volumes, stack.home, stack.folder, stack.name)
        self._jobs = [name for name, job in settings.jobs.items() if job.enabled]
        self._silent: list[Problem] = []
        self._files: dict[str, str] = {}

    def statuses(self) -> dict[str, RunStatus]:
        answers = on_each(self.fleet.hosts.values(), lambda host: host.glance("runs"))
        self._silent = list(errors.problems(answers))
        copied = sorted(each for answer in answers.values() if isinstance(answer, dict) for each in answer["files"])
        volumes = self.fleet.volumes.items()
        self._files = {name: version for version, root in copied for name, each in volumes if each.mount == root}
        return records.statuses(answers, self._jobs)

    def warnings(self) -> Iterable[Problem]:
        return self._silent

    def files(self) -> dict[str, str]:
        return self._files

    def logs(self, status: RunStatus, cursor: Any = None, tail: int | None = None) -> LogBatch:
        offsets = dict(cursor or {})

        def read(host: Remote) -> Json:
            return host.call("run-logs", job=status.job, execution=status.execution, offsets=offsets, tail=tail)

        answers = self._on_its_hosts(status, read)
        heard = [answer["logs"] for answer in answers.values() if not isinstance(answer, HostError)]
        if not heard:
            refuse_any(errors.problems(answers))
        logs = {rank: log for each in heard for rank, log in each.items()}
        return LogBatch(
            texts={int(rank): log["text"] for rank, log in logs.items() if log["text"]},
            cursor=offsets | {rank: log["offset"] for rank, log in logs.items()},
            more=any(log["more"] for log in logs.values()),
        )

    def stop(self, status: RunStatus) -> RunStatus:
        def stop(host: Remote) -> Json:
            with host.apart() as call:
                return call("stop-run", job=status.job, ticket=records.ticket_of(status))

        refuse_any(errors.problems(self._on_its_hosts(status, stop)))
        return self.statuses()[status.job]

    def _on_its_hosts(self, status: RunStatus, work: Callable[[Remote], Json]) -> dict[str, Json | HostError]:
        if not status.native:
            raise refusal(f"jobs.{status.job}", f"no host that answers has a record of it. {status.cause}")
        hosts = self.fleet.hosts
        return on_each((hosts[name] for name in records.placed_on(status) if name in hosts), work)
