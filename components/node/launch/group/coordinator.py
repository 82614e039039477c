"""Node 0's second job: deciding for the whole group.

Nodes keep sending their status and get the current instruction back. The instructions, in their usual sequence:
gather (wait for all, and check them), run, stop (SIGTERM and grace), drain (kill what is left), then gather again
or end.
"""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Callable

from ...protocol import HOPELESS, Json, LaunchRequest
from ..hangs.inspection import STALL, TIMEOUT, Inspection
from ..preflight.leader import Rounds
from . import causes, network, watchdog
from .listener import Listener
from .wire import Link

# How long to wait for earlier failures to be reported: a moment, or longer if all so far are echoes.
_SETTLES_IN = 0.05
_ECHOES_SETTLE_IN = 2.0


@dataclass
class _Member:
    link: Link
    status: Json
    takes_part: bool = False  # in the current attempt
    failures_seen: int = 0


class Coordinator:
    def __init__(self, request: LaunchRequest, why_hopeless: Callable[[Json, int, float], str], now: float) -> None:
        """`why_hopeless` is given a failure, its attempt, and when that began."""
        self.inspected: list[Inspection] = []  # for the node to take
        self._request, self._why_hopeless = request, why_hopeless
        self._inspection: Inspection | None = None
        self._hangs: dict[str, str] = {}  # where the ranks stood, by the kind of hang that they are in
        self._began = 0.0
        self._port: network.Port | None = None  # for the rendezvous
        self._listener = Listener(request)
        self._members: dict[int, _Member] = {}
        self._ever_joined: set[int] = set()
        self._failures: list[Json] = []
        self._succeeded: list[str] = []  # the ranks that exited with code 0 while the attempt ran
        self._failed_at: float | None = None
        self._since = now
        self._checks: Rounds | None = None
        self._warnings: list[str] = []
        self._stalls = watchdog.Stalls(request, now)
        self._instruction: Json = {
            "serial": 0,
            "phase": "gather",
            "attempt": 0,
            "port": 0,
            "verdict": None,
            "cause": "",
        }

    @property
    def has_listeners(self) -> bool:
        return bool(self._members)

    @property
    def has_told_everyone(self) -> bool:
        return bool(self._instruction.get("isComplete"))

    @property
    def has_met_everyone(self) -> bool:
        return len(self._ever_joined) == self._request.nodes

    @property
    def failures_heard(self) -> int:
        return len(self._failures)

    def awaited(self, now: float) -> list[int]:
        """The nodes that are slow to come."""
        if self._instruction["phase"] != "gather" or now - self._since < watchdog.WORRIES_AFTER:
            return []
        return [rank for rank in range(self._request.nodes) if rank not in self._members]

    def inspect(self, why: str, now: float) -> None:
        self._inspection = self._inspection or Inspection(why, now)

    def descriptors(self) -> list[int]:
        return [*self._listener.descriptors(), *(member.link.socket.fileno() for member in self._members.values())]

    def step(self, now: float) -> None:
        for link, status in self._listener.arrivals(now):
            self._admit(link, status, now)
        for rank, member in list(self._members.items()):
            for status in member.link.receive(now):
                self._take(member, status, now)
            if member.link.problem:
                self._lose(rank, "its launcher died or closed the connection")
            elif now - member.link.heard > self._request.silence:
                self._lose(rank, f"it has been silent for {self._request.silence:g} s")
        if self._checks:
            self._checks.step(now)
            self._warnings = self._checks.warnings if self._checks.are_judged else self._warnings
        self._follow_inspection(now)
        decide = {"gather": self._gather, "run": self._run, "stop": self._stop, "drain": self._drain}
        if self._instruction["phase"] in decide:
            decide[self._instruction["phase"]](now)
        instruction = {**self._instruction, **self._notices(now)}
        for rank, member in self._members.items():
            is_late = instruction["phase"] in ("run", "stop", "drain") and not member.takes_part
            check = self._checks.instruction(rank) if self._checks else None
            phase = "gather" if is_late else instruction["phase"]
            member.link.tell({**instruction, "phase": phase, "check": check}, now)

    def _follow_inspection(self, now: float) -> None:
        if inspection := self._inspection:
            inspection.step({rank: each.status for rank, each in self._members.items()}, self._request.nodes, now)
            if inspection.line:
                self._hangs[inspection.why], self._inspection = inspection.line, None
                self.inspected.append(inspection)

    def _has_inspected(self, now: float) -> bool:
        """Each stall and the first timeout are looked at, while the ranks still live."""
        is_stalled = self._stalls.quiet_for(now) and not self._failures
        if not is_stalled and not self._failures:
            self._hangs.pop(STALL, None)
        has_timed_out = any(each.status["hasTimedOut"] for each in self._members.values() if each.takes_part)
        due = [
            why for why, is_so in ((TIMEOUT, has_timed_out), (STALL, is_stalled)) if is_so and why not in self._hangs
        ]
        if due:
            self.inspect(due[0], now)
        return not due

    def _silent(self, now: float) -> list[str]:
        return [
            each.status["name"] for each in self._members.values() if now - each.link.heard > watchdog.WORRIES_AFTER
        ]

    def _notices(self, now: float) -> Json:
        quiet_for = self._stalls.quiet_for(now) if self._instruction["phase"] == "run" else None
        silence = watchdog.silence(self._silent(now), self._request)
        is_quiet = self._stalls.since_output(now) > self._request.silence
        if self._instruction["phase"] == "run" and self._succeeded and is_quiet:
            silence = silence or f"{causes.left_early(self._succeeded)} They are quiet, and may wait for it in vain."
        is_unpacked = 0 in self._members and self._members[0].status["isUnpacked"]
        notices = {"warnings": self._warnings, "quietFor": quiet_for, "silence": silence, "isUnpacked": is_unpacked}
        return {**notices, "inspect": self._inspection and {"id": self._inspection.id, "why": self._inspection.why}}

    def _drop_checks(self) -> None:
        if self._checks:
            self._checks.close()
        self._checks = None

    def _admit(self, link: Link, status: Json, now: float) -> None:
        if status["rank"] in self._members:
            self._lose(status["rank"], "its launcher started again")
        self._members[status["rank"]] = member = _Member(link, status)
        self._ever_joined.add(status["rank"])
        self._take(member, status, now)

    def _take(self, member: _Member, status: Json, now: float) -> None:
        member.status = status
        # A rank's end counts as output, or a silent job would look hung as soon as its first rank has ended.
        self._stalls.take(status["rank"], (status["printed"], len(status["succeeded"])), now)
        if self._checks:
            self._checks.take(status["rank"], status["check"])
        self._instruction["verdict"] = self._instruction["verdict"] or status["verdict"]
        if member.takes_part and status["attempt"] == self._instruction["attempt"]:
            self._failures += [{**each, "at": now - each["age"]} for each in status["failures"][member.failures_seen :]]
            member.failures_seen = len(status["failures"])
            if self._instruction["phase"] == "run":
                self._succeeded += [name for name in status["succeeded"] if name not in self._succeeded]

    def _lose(self, rank: int, why: str) -> None:
        member = self._members.pop(rank)
        member.link.close()
        self._drop_checks()
        if member.takes_part:
            text = f"Lost {member.status['name']}: {why}."
            self._failures.append({"weight": causes.ORIGINAL, "at": member.link.heard + 1, "text": text})

    def _enter(self, phase: str, now: float, **details: object) -> None:
        self._instruction.update(details, phase=phase, serial=self._instruction["serial"] + 1)
        self._instruction["isComplete"] = phase == "end" and len(self._members) == self._request.nodes
        self._since = now
        if phase != "run":
            self._drop_checks()

    def _fail(self, cause: str, now: float, kind: str | None = None) -> None:
        self._enter("end", now, verdict={"state": "failed", "cause": cause, "kind": kind})

    def _all_are(self, *phases: str) -> bool:
        statuses = [member.status for member in self._members.values() if member.takes_part]
        return all(status["serial"] == self._instruction["serial"] and status["phase"] in phases for status in statuses)

    def _gather(self, now: float) -> None:
        ready = {rank: member.status for rank, member in self._members.items() if not member.status["leaves"]}
        # After node 0 has been replaced, only the others know how many attempts there were.
        used = max([self._instruction["attempt"], *(status["attempt"] for status in ready.values())])
        patience = self._request.rejoin_timeout if used else self._request.join_timeout
        if self._instruction["verdict"]:
            self._enter("end", now)
        elif used > self._request.restarts:
            self._fail("Node 0 was lost, and no restart is left.", now)
        elif len(ready) == self._request.nodes and all(status["isReady"] for status in ready.values()):
            if all(status["isUnpacked"] and status["isInstalled"] for status in ready.values()):
                self._check_and_begin(used + 1, now)
        elif now - self._since > patience:
            self._fail(f"{self._instruction['cause']}\n{self._why_not(ready, bool(used), patience)}".strip(), now)

    def _why_not(self, present: dict[int, Json], has_run: bool, patience: float) -> str:
        request = self._request
        missing = ", ".join(str(rank) for rank in range(request.nodes) if rank not in present)
        if not missing:
            late = next(status for status in present.values() if not status["isReady"])
            return watchdog.gave_up(late["name"], late["waitsFor"] or "its disks and GPUs", request)
        if has_run:
            return watchdog.gave_up("The run", f"these nodes to come back: {missing}", request)
        where = f"{request.leader} port {request.port}"
        return f"These nodes did not reach {where} within {patience:g} s: {missing}. {request.advice}"

    def _check_and_begin(self, attempt: int, now: float) -> None:
        if not self._checks:
            earlier, self._port = self._port, network.Port()
            if earlier:
                earlier.close()
            self._checks = Rounds(self._request, (self._listener.address, self._port.number), attempt == 1, now)
        if self._checks.refusal:
            self._fail(self._checks.refusal, now, HOPELESS)
        elif self._checks.are_judged:
            self._failures, self._succeeded, self._failed_at = [], [], None
            self._hangs, self._began = {}, time.monotonic()
            self._stalls = watchdog.Stalls(self._request, now)
            for member in self._members.values():
                member.takes_part, member.failures_seen = True, 0
            details = [self._members[rank].status["peer"] for rank in sorted(self._members)]
            size, peers = sum(peer["procs"] for peer in details), details if self._request.has_exec_server else []
            fabrics = {member.status["infiniband"] for member in self._members.values()}
            group = {"worldSize": size, "peers": peers, "sharesInfiniband": len(fabrics) == 1 and None not in fabrics}
            self._enter("run", now, attempt=attempt, port=self._checks.port, started=False, **group)

    def _run(self, now: float) -> None:
        leaving = [member.status["name"] for member in self._members.values() if member.status["leaves"]]
        if self._instruction["verdict"]:
            self._enter("stop", now)
        elif leaving:
            self._failures.append({"weight": causes.ORIGINAL, "at": -1, "text": f"Lost {leaving[0]}: it got SIGTERM."})
            self._enter("stop", now)
        elif not self._has_inspected(now):
            return
        elif self._failures:
            self._failed_at = now if self._failed_at is None else self._failed_at
            is_known = any(failure["weight"] == causes.ORIGINAL for failure in self._failures)
            # One node's failures come in their order.
            patience = _SETTLES_IN * (self._request.nodes > 1) if is_known else _ECHOES_SETTLE_IN
            if self._all_are("finished") or now - self._failed_at >= patience:
                self._enter("drain", now)
        elif self._all_are("finished"):
            self._enter("drain", now, verdict={"state": "succeeded", "cause": ""})
        elif self._request.on_stall == "restart" and (quiet := self._stalls.quiet_for(now)) and not self._silent(now):
            text = f"The run stalled: no node printed anything for {quiet:g} s. Then {self._hangs[STALL]}."
            self._failures.append({"weight": causes.ECHO, "at": now, "text": text})
        elif self._all_are("running", "finished"):
            self._instruction["started"] = True

    def _stop(self, now: float) -> None:
        if self._all_are("finished", "idle"):
            self._enter("drain", now)

    def _drain(self, now: float) -> None:
        if not self._all_are("idle"):
            return
        for member in self._members.values():
            member.takes_part = False
        if self._instruction["verdict"]:
            self._enter("end", now)
            return
        request, attempt, failure = self._request, self._instruction["attempt"], causes.first(self._failures)
        cause = causes.told(failure, self._succeeded)
        if TIMEOUT in self._hangs and failure["weight"] == causes.ECHO:
            cause = f"A collective timed out: {self._hangs[TIMEOUT]}.\n{cause}"
        left = request.restarts + request.restarts_outside + 1 - attempt
        if left > 0 and (why := self._why_hopeless(failure, request.attempts_before + attempt, self._began)):
            self._fail(f"It is not restarted, since {why}.\n{cause}", now, HOPELESS)
        elif attempt > request.restarts:
            self._fail(cause, now)
        else:
            self._enter("gather", now, cause=cause)
