"""Node 0's second job: deciding for the whole group.

Nodes keep sending their status and get the current instruction back. The instructions, in their usual sequence:
gather (wait for all, and check them), run, stop (SIGTERM and grace), drain (kill what is left), then gather again
or end.
"""

from __future__ import annotations

from dataclasses import dataclass

from ...protocol import Json, LaunchRequest
from ..preflight.leader import Rounds
from . import causes, network, watchdog
from .listener import Listener
from .wire import Link

# How long to wait for earlier failures to be reported: a moment, or longer if all so far are echoes.
_SETTLES_IN = 0.1
_ECHOES_SETTLE_IN = 2.0


@dataclass
class _Member:
    link: Link
    status: Json
    takes_part: bool = False  # in the current attempt
    failures_seen: int = 0


class Coordinator:
    def __init__(self, request: LaunchRequest, now: float) -> None:
        self._request = request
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
    def has_met_everyone(self) -> bool:
        return len(self._ever_joined) == self._request.nodes

    def awaited(self, now: float) -> list[int]:
        """The nodes that are slow to come."""
        if self._instruction["phase"] != "gather" or now - self._since < watchdog.WORRIES_AFTER:
            return []
        return [rank for rank in range(self._request.nodes) if rank not in self._members]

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
        decide = {"gather": self._gather, "run": self._run, "stop": self._stop, "drain": self._drain}
        if self._instruction["phase"] in decide:
            decide[self._instruction["phase"]](now)
        instruction = {**self._instruction, **self._notices(now)}
        for rank, member in self._members.items():
            is_late = instruction["phase"] in ("run", "stop", "drain") and not member.takes_part
            check = self._checks.instruction(rank) if self._checks else None
            phase = "gather" if is_late else instruction["phase"]
            member.link.tell({**instruction, "phase": phase, "check": check}, now)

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
        return {"warnings": self._warnings, "quietFor": quiet_for, "silence": silence, "isUnpacked": is_unpacked}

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
        self._since = now
        if phase != "run":
            self._drop_checks()

    def _fail(self, cause: str, now: float) -> None:
        self._enter("end", now, verdict={"state": "failed", "cause": cause})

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
        elif len(ready) == self._request.nodes:
            if all(status["isUnpacked"] for status in ready.values()):
                self._check_and_begin(used + 1, now)
        elif now - self._since > patience:
            missing = ", ".join(str(rank) for rank in range(self._request.nodes) if rank not in ready)
            where = f"{self._request.leader} port {self._request.port}"
            text = f"These nodes did not reach {where} within {patience:g} s: {missing}. {self._request.advice}"
            self._fail(f"{self._instruction['cause']}\n{text}".strip(), now)

    def _check_and_begin(self, attempt: int, now: float) -> None:
        if not self._checks:
            port = network.free_port(avoid=(self._instruction["port"], self._request.port))
            self._checks = Rounds(self._request, (self._listener.address, port), attempt == 1, now)
        if self._checks.refusal:
            self._fail(self._checks.refusal, now)
        elif self._checks.are_judged:
            self._failures, self._succeeded, self._failed_at = [], [], None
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
        elif self._failures:
            self._failed_at = now if self._failed_at is None else self._failed_at
            is_known = any(failure["weight"] == causes.ORIGINAL for failure in self._failures)
            if self._all_are("finished") or now - self._failed_at >= (_SETTLES_IN if is_known else _ECHOES_SETTLE_IN):
                self._enter("drain", now)
        elif self._all_are("finished"):
            self._enter("drain", now, verdict={"state": "succeeded", "cause": ""})
        elif self._request.on_stall == "restart" and (quiet := self._stalls.quiet_for(now)) and not self._silent(now):
            text = f"The run stalled: no node printed anything for {quiet:g} s."
            self._failures.append({"weight": causes.ECHO, "at": now, "text": text})
        elif self._all_are("running", "finished"):
            self._instruction["started"] = True

    def _stop(self, now: float) -> None:
        if self._all_are("finished"):
            self._enter("drain", now)

    def _drain(self, now: float) -> None:
        if not self._all_are("idle"):
            return
        for member in self._members.values():
            member.takes_part = False
        if self._instruction["verdict"]:
            self._enter("end", now)
        elif self._instruction["attempt"] > self._request.restarts:
            self._fail(causes.first(self._failures, self._succeeded), now)
        else:
            self._enter("gather", now, cause=causes.first(self._failures, self._succeeded))
