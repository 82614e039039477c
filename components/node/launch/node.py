"""One node's launcher: it follows the coordinator's instructions, and decides alone when it has none."""

from __future__ import annotations

import selectors
import signal
import socket
import time

from ..errors import LaunchError, listing
from ..protocol import HOPELESS, WITHOUT_NODE_0, Json
from . import comeback
from .context import NodeContext
from .group import hopeless, watchdog
from .group.coordinator import Coordinator
from .group.watchdog import AwakeClock
from .group.wire import Client
from .hangs import inspection, questions
from .journal import Journal
from .layers import Installing
from .output.writer import Log, Masker
from .preflight.participant import Participant
from .remote.exec_server import ExecServer
from .workdir import Unpacking
from .workers import nccl
from .workers.worker_group import WorkerGroup

EXIT_CODES = {"succeeded": 0, "failed": 1, "stopped": 128 + signal.SIGTERM}
_SHORTEST_WAIT, _TICK, _LONGEST_WAIT = 0.01, 0.1, 0.5
_TELLS_ITS_REFUSAL_FOR = 8
_SAYS_GOODBYE_FOR = 2
_MOST_FAILURES = 16
_DIALS_FAST_FOR = 2
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


def _failed(cause: str, kind: str | None = None) -> Json:
    return {"state": "failed", "cause": cause, "kind": kind}


class Node:
    def __init__(self, context: NodeContext, rank: int, heartbeat: socket.socket) -> None:
        """`heartbeat` shows the supervisor that this process is well, and this process that the supervisor lives."""
        self._context, self._request, self._rank, self._heartbeat = context, context.request, rank, heartbeat
        self._name = context.name_of(rank)
        self._log = Log(context.execution.log(rank), Masker(self._request.secret_env.values()), context.echo)
        self._journal = Journal(context, rank, self._log)
        self._clock = AwakeClock()
        self._preflight: Participant | None = None
        self._coordinator: Coordinator | None = None
        self._client = Client(self._request)
        self._unpacking = Unpacking(context, rank, self._log.say, self._journal.recorder.begin)
        self._installing = Installing(context, rank, self._log)
        server = None if context.refusal else self._start_exec_server()
        self._ssh_details = server.ssh_details() if server else {}
        self._workers = WorkerGroup(context, rank, self._log, server)
        self._inspector = inspection.Inspector(context, rank)
        # The verdict that this node asks for.
        self._wanted_end = _failed(context.refusal, HOPELESS) if context.refusal else None
        self._outcome: Json | None = None
        self._infiniband = None if self._request.keeps_network else nccl.infiniband_network()
        self._got_term = self._leaves = False
        self._shares_a_folder = bool(self._request.notes.launch_id and self._request.mounts)
        self._word: Json = {}  # of an end that was decided without this node
        self._alone_since = self._next_dial = self._next_look = self._changed_at = 0.0
        self._last_seen: object = None

    def _start_exec_server(self) -> ExecServer | None:
        try:
            return ExecServer(self._context, self._rank) if self._request.has_exec_server else None
        except LaunchError as error:
            self._context.refusal = str(error)
            return None

    def run(self) -> int:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "_got_term", True))
        if self._context.allocation.remark:
            self._log.say(self._context.allocation.remark)
        if self._journal.attempt > self._request.restarts:
            self._outcome = _failed(f"The launcher of {self._name} died.")
        elif self._rank == 0 and self._journal.is_cut_short:
            cause = comeback.cause(self._request) if self._context.is_back else f"The launcher of {self._name} died."
            self._journal.restarted(self._journal.attempt, cause)
        if self._shares_a_folder and self._rank == 0:
            comeback.watch_for_word(self._request, self._word.update)
        while not self._outcome:
            self._step(now := self._clock.now())
            # Each step takes a little from the ranks, so it rests the longer, the longer nothing has happened.
            rest = max(_SHORTEST_WAIT, (now - self._changed_at) / 10)
            self._wait(0 if self._outcome else min(rest, _TICK if self._workers.is_idle else _LONGEST_WAIT))
        self._workers.kill()
        self._check(None, 0)
        self._client.close()
        if self._request.comes_back and self._outcome.get("isAgreed"):
            self._leaves = False
        self._journal.finish(None if self._leaves else self._outcome)
        self._deliver_verdict()
        is_told = self._coordinator.has_told_everyone if self._coordinator else self._client.instruction.get("verdict")
        if self._shares_a_folder and self._journal.attempt and not (self._leaves or is_told or self._word):
            comeback.leave_word(self._request.cwd, self._request.notes.launch_id, self._outcome)
        return EXIT_CODES["stopped" if self._leaves else self._outcome["state"]]

    def _wait(self, seconds: float) -> None:
        """Output is passed on meanwhile, and is no reason for a step."""
        streams, deadline = self._workers.streams(), time.monotonic() + seconds
        with _Selector() as selector:
            for part in (self._coordinator, self._workers, self._client):
                for descriptor in part.descriptors() if part else []:
                    selector.register(descriptor, selectors.EVENT_READ)
            if self._preflight:
                selector.register(self._preflight.wake_reader, selectors.EVENT_READ)
            while (left := deadline - time.monotonic()) > 0:
                for key, _ in selector.select(left):
                    if key.fd not in streams:
                        return
                    streams[key.fd].pump()

    def _step(self, now: float) -> None:
        if now >= self._next_look:
            self._next_look = now + _TICK / 2
            self._check_signals()
            if self._coordinator and questions.unanswered(self._context.execution):
                self._coordinator.inspect(inspection.ASKED, now)
        if not self._wanted_end:
            self._unpacking.step(self._client.current_instruction.get("isUnpacked", False))
            self._installing.step()
            if problem := self._unpacking.problem or self._installing.problem:
                self._context.refusal = self._log.masker.mask_text(problem)
                self._wanted_end = _failed(self._context.refusal, HOPELESS)
        if self._coordinator:
            self._coordinator.step(now)
            self._pass_on_inspections(self._coordinator)
        if self._client.is_open:
            self._listen(now)
        elif self._workers.is_idle:
            self._seek_leader(now)
        self._check(self._client.current_instruction.get("check"), now)
        self._take_notice(now)
        self._workers.poll(now)
        self._inspector.follow(self._client.current_instruction.get("inspect"), self._workers.workers, now)
        if self._client.current_instruction.get("phase") == "gather":
            self._workers.readiness.step()
        if not self._workers.is_idle and (
            self._wanted_end or self._leaves or self._client.instruction["phase"] == "stop"
        ):
            self._stop(now)
        self._client.tell(status := self._status(), now)
        self._journal.save()
        failures = self._coordinator and self._coordinator.failures_heard
        if (seen := ({**status, "printed": None}, self._client.instruction, failures)) != self._last_seen:
            self._last_seen, self._changed_at = seen, now

    def _pass_on_inspections(self, coordinator: Coordinator) -> None:
        while coordinator.inspected:
            done = coordinator.inspected.pop(0)
            report = self._log.masker.mask_text(done.report)
            questions.answer(self._context.execution, report)
            if done.why != inspection.ASKED:
                ends_attempt = done.why == inspection.TIMEOUT or self._request.on_stall == "restart"
                file = inspection.keep(self._context, report)
                self._journal.stacks(done.line, {"file": file, "why": done.why, "endsAttempt": ends_attempt})

    def _check(self, instruction: Json | None, now: float) -> None:
        if self._preflight and self._preflight.round != (instruction or {}).get("round"):
            self._preflight.close()
            self._preflight = None
        if instruction and not self._preflight and not instruction["isJudged"]:
            self._context.follow_python()
            address = self._client.own_address
            self._preflight = Participant(self._context, self._rank, address, instruction["round"], now)
        if instruction and self._preflight:
            self._preflight.follow(instruction, now)

    def _take_notice(self, now: float) -> None:
        request, client, instruction = self._request, self._client, self._client.current_instruction
        is_silent = instruction and client.silent_for(now) > watchdog.WORRIES_AFTER
        of_node_0 = watchdog.silence([f"node 0 ({request.leader})"], request) if is_silent else ""
        self._journal.silence(of_node_0 or instruction.get("silence", ""))
        self._journal.stall(instruction.get("quietFor"), instruction.get("phase") == "run")
        awaited = self._coordinator.awaited(now) if self._coordinator else []
        self._journal.awaiting(awaited, request.advice)
        self._journal.waiting(self._waits_for(awaited, bool(instruction)))
        is_cut_off = not instruction and client.turned_away_at and now - self._alone_since > watchdog.WORRIES_AFTER
        text = f"{self._name} cannot reach node 0 at {request.leader} port {request.port}: {client.problem}."
        self._journal.cut_off(text if is_cut_off and request.checks != "off" else "", client.turned_away_at)

    def _waits_for(self, awaited: list[int], has_leader: bool) -> str:
        if not self._journal.attempt or not self._workers.is_idle:
            return ""
        if self._rank == 0:
            others = awaited and f"node {listing(map(str, awaited))} to come back"
        else:
            others = "" if has_leader else "node 0"
        what = self._workers.readiness.waits_for or others
        return f"{self._name} waits for {what}." if what else ""

    def _check_signals(self) -> None:
        execution = self._context.execution
        try:
            self._heartbeat.send(b".")
        except BlockingIOError:
            pass
        except OSError:
            self._got_term = True
            if not self._request.comes_back:
                cause = f"The run's supervisor on {self._request.host} was killed."
                self._wanted_end = self._wanted_end or _failed(cause)
        if self._word:
            self._workers.kill()  # with no time to save over another execution's checkpoint
        if asked := self._word or execution.wanted_end():
            self._wanted_end = self._wanted_end or asked
        elif self._context.leaves_on_term:
            self._leaves = self._leaves or self._got_term or execution.leave.exists()
        elif self._got_term:
            self._wanted_end = self._wanted_end or {"state": "stopped", "cause": comeback.terminated(self._request)}
        started, limit = self._journal.started_at, self._request.timeout
        if started and limit is not None and time.time() - started > limit:
            self._wanted_end = self._wanted_end or _failed(f"The run reached its timeout of {limit:g} s.", HOPELESS)

    def _status(self) -> Json:
        return {
            "rank": self._rank,
            "name": self._name,
            "peer": {"procs": self._context.allocation.procs, "address": self._client.own_address, **self._ssh_details},
            "infiniband": self._infiniband,
            "serial": self._client.instruction.get("serial"),
            "attempt": self._journal.attempt,
            "phase": self._workers.phase,
            "failures": self._workers.failures[:_MOST_FAILURES],
            "succeeded": self._workers.succeeded[:_MOST_FAILURES],
            "isUnpacked": self._unpacking.is_done,
            "isInstalled": self._installing.is_done,
            "isReady": self._workers.readiness.is_ready,
            "waitsFor": self._workers.readiness.waits_for,
            "hasTimedOut": any(each.stream.has_timed_out for each in self._workers.workers),
            "stacks": self._inspector.answer,
            "verdict": self._wanted_end,
            "leaves": self._leaves,
            "check": self._preflight.status() if self._preflight else None,
            "printed": int(self._log.job_spoke_at * 4),  # coarse, since each change is a message
        }

    def _seek_leader(self, now: float) -> None:
        request, waited = self._request, now - self._alone_since
        patience = request.rejoin_timeout if self._journal.attempt else request.join_timeout
        if not self._next_dial:
            self._dial(now)  # at least once, so that the others learn of a stop
        elif self._leaves:
            self._outcome = {"state": "left"}
        elif self._wanted_end and not self._spreads_refusal(now):
            self._outcome = self._wanted_end
        elif waited > patience:
            where, problem = f"node 0 at {request.leader} port {request.port}", self._client.problem
            cause = f"{self._name} could not reach {where} within {patience:g} s: {problem}. {request.advice}"
            again = watchdog.gave_up(self._name, f"{where} to come back: {problem}", request)
            self._outcome = _failed(again if self._journal.attempt else cause, WITHOUT_NODE_0)
        elif now >= self._next_dial:
            self._dial(now)

    def _dial(self, now: float) -> None:
        is_late = now - self._alone_since > _DIALS_FAST_FOR
        self._next_dial = now + (0.5 / len(self._request.ports) if is_late else 0.05)
        try:
            if self._rank == 0 and not self._coordinator:
                self._coordinator = Coordinator(self._request, self._why_hopeless, now)
            self._client.dial(now, tries_spares=is_late)
        except LaunchError as error:
            # A machine that has just booted may not have its address yet.
            self._client.problem = error.message.rstrip(".")
            self._outcome = None if self._context.is_back else _failed(str(error))
        except OSError as error:
            self._client.note_failure(error)

    def _why_hopeless(self, failure: Json, attempt: int, began: float) -> str:
        return hopeless.why(self._context, self._workers.last_output, failure, attempt, began)

    def _spreads_refusal(self, now: float) -> bool:
        """Whether to stay a little, so that the other machines do not wait for this one in vain."""
        is_wanted = self._context.refusal and not (self._got_term or self._context.execution.stop.exists())
        return bool(is_wanted) and now < _TELLS_ITS_REFUSAL_FOR

    def _listen(self, now: float) -> None:
        previous = self._client.instruction
        for instruction in self._client.receive(now):
            self._follow(instruction, previous)
            previous = instruction
        if not self._outcome:
            self._client.close_if_dead(now)
        if self._client.instruction and not self._client.is_open:
            self._lose_leader(self._client.instruction, now)

    def _lose_leader(self, last_instruction: Json, now: float) -> None:
        self._alone_since = now
        self._wanted_end = last_instruction["verdict"] or self._wanted_end
        if not self._workers.is_stopping:
            self._workers.kill()
        if not self._wanted_end and last_instruction["phase"] != "gather":
            cause = f"{self._name} lost node 0 ({self._request.leader}): {self._client.problem}."
            self._log.say(cause)
            if self._journal.attempt > self._request.restarts:
                self._wanted_end = _failed(cause, WITHOUT_NODE_0)

    def _follow(self, instruction: Json, previous: Json) -> None:
        self._journal.checked(instruction.get("warnings", []))
        if instruction["phase"] == "run" and instruction["attempt"] > self._journal.attempt:
            self._check(instruction.get("check"), self._clock.now())  # its listener closes before any rank starts
            self._journal.started(instruction["attempt"], instruction["worldSize"])
            self._context.follow_python()
            self._workers.start(instruction, self._client.own_address, self._client.leader_address)
        elif instruction["phase"] == "drain":
            self._workers.kill()
        elif instruction["phase"] == "end":
            self._outcome = {**instruction["verdict"], "isAgreed": True}
        elif instruction["phase"] == "gather":
            # A node 0 that is leaving tells of the restart if it comes back.
            if previous.get("phase") == "drain" and not self._leaves:
                self._journal.restarted(instruction["attempt"], instruction["cause"])
            if self._leaves:
                self._outcome = {"state": "left"}
        if instruction.get("started"):
            self._journal.running()

    def _stop(self, now: float) -> None:
        if not self._workers.is_stopping:
            self._workers.begin_grace()
            # The coordinator must learn of the stop before it hears of ranks that die of it.
            self._client.tell(self._status(), now)
        self._workers.terminate()
        if self._workers.phase == "finished" and not self._client.is_open:
            self._workers.kill()

    def _deliver_verdict(self) -> None:
        """Node 0 stays until they have its verdict."""
        deadline = self._clock.now() + _SAYS_GOODBYE_FOR
        while self._coordinator:
            now = self._clock.now()
            self._check_signals()
            self._coordinator.step(now)
            is_awaited = not self._coordinator.has_met_everyone and self._spreads_refusal(now)
            if not is_awaited and (self._leaves or not self._coordinator.has_listeners or now > deadline):
                break
            self._wait(_TICK)
