"""One node's launcher: it follows the coordinator's orders, and records how the run went."""

from __future__ import annotations

import selectors
import signal
import socket
import time
from contextlib import suppress

from . import environment, network, records, torchrun, vigil, visited, workers
from .checks.inspection import Inspection
from .clock import AwakeClock
from .coordinator import Coordinator
from .door import Door
from .errors import LaunchError
from .masking import Masker
from .metrics import Metrics
from .notices import Notices
from .output import Log
from .records import Json
from .setting import Setting
from .wire import Link

EXIT_CODES = {"succeeded": 0, "failed": 1, "stopped": 128 + signal.SIGTERM}
_TICK = 0.1
_TELLS_ITS_REFUSAL_FOR = 8
_SAYS_GOODBYE_FOR = 2
_MOST_FAILURES = 16
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


def _failed(cause: str) -> Json:
    return {"state": "failed", "cause": cause}


class Node:
    def __init__(self, setting: Setting, rank: int, pulse: socket.socket) -> None:
        """`pulse` shows the supervisor that this process is well, and this process that the supervisor lives."""
        self._setting, self._plan, self._rank, self._pulse = setting, setting.plan, rank, pulse
        masker = Masker(self._plan.secret_env.values())
        self._log = Log(setting.execution.log(rank), masker, setting.echo)
        self._saved = records.read(setting.execution.node(rank))
        is_first, earlier = rank == self._plan.ranks[0], self._saved.get("earlierMetrics")
        self._metrics = Metrics(self._plan.output, masker, earlier) if is_first else None
        self._state: Json = {"state": "queued", "attempt": 0, "startedAt": None, **self._saved}
        self._clock = AwakeClock()
        self._notices = Notices(self._log, self._state)
        self._inspection: Inspection | None = None
        self._coordinator: Coordinator | None = None
        self._link: Link | None = None
        self._order: Json = {}
        self._workers: workers.Workers | None = None
        self._failures: list[Json] = []
        self._door = None if setting.refusal else self._open_door()
        self._introduction = self._door.introduction() if self._door else {}
        self._wish = _failed(setting.refusal) if setting.refusal else None  # the verdict that this node asks for
        self._outcome: Json | None = None
        self._got_term = self._leaves = self._is_busy = False
        self._kill_at: float | None = None
        self._alone_since = self._next_dial = self._next_look = 0.0
        self._dial_problem = "no answer"
        self._turned_away_at = 0  # unlike a node 0 that takes the call and is slow to speak
        self._addresses = ("", "")  # ours and node 0's

    def _open_door(self) -> Door | None:
        try:
            return Door(self._setting, self._rank) if self._plan.has_door else None
        except LaunchError as error:
            self._setting.refusal = str(error)
            return None

    def run(self) -> int:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "_got_term", True))
        if self._setting.shares.remark:
            self._log.say(self._setting.shares.remark)
        if self._state["attempt"] > self._plan.restarts:
            self._outcome = _failed(f"The launcher of {self._setting.name_of(self._rank)} died.")
        while not self._outcome:
            self._step(self._clock.now())
            self._wait()
        self._kill()
        self._inspect(None, 0)
        return self._finish(self._outcome)

    def _wait(self) -> None:
        with _Selector() as selector:
            for part in (self._coordinator, self._workers):
                for descriptor in part.descriptors() if part else []:
                    selector.register(descriptor, selectors.EVENT_READ)
            if self._link:
                selector.register(self._link.socket, selectors.EVENT_READ)
            if self._inspection:
                selector.register(self._inspection.bell, selectors.EVENT_READ)
            selector.select(0 if self._outcome else _TICK)

    def _step(self, now: float) -> None:
        if now >= self._next_look:
            self._next_look = now + _TICK / 2
            self._look_around()
        if self._coordinator:
            self._coordinator.step(now)
        if self._link:
            self._listen(self._link, now)
        elif not self._workers:
            self._seek_leader(now)
        self._inspect(self._order.get("check") if self._link else None, now)
        self._take_notice(now)
        if self._workers:
            self._workers.poll(now)
            self._failures = self._workers.failures
            if self._wish or self._leaves or self._order["phase"] == "stop":
                self._stop(self._workers, now)
        if self._link:
            self._link.tell(self._status(), now)
        self._save()

    def _inspect(self, order: Json | None, now: float) -> None:
        if self._inspection and self._inspection.round != (order or {}).get("round"):
            self._inspection.close()
            self._inspection = None
        if order and not self._inspection and not order["isJudged"]:
            self._inspection = Inspection(self._setting, self._rank, self._addresses[0], order["round"], now)
        if order and self._inspection:
            self._inspection.follow(order, now)

    def _take_notice(self, now: float) -> None:
        plan, order = self._plan, self._order if self._link else {}
        is_silent = self._link and order and now - self._link.heard > vigil.WORRIES_AFTER
        self._notices.silence(
            vigil.silence([f"node 0 ({plan.leader})"], plan) if is_silent else order.get("silence", "")
        )
        self._notices.stall(order.get("quietFor"), order.get("phase") == "run")
        self._notices.awaited(self._coordinator.awaited(now) if self._coordinator else [], plan.advice)
        is_cut_off = not order and self._turned_away_at and now - self._alone_since > vigil.WORRIES_AFTER
        goal = f"node 0 at {plan.leader} port {plan.port}"
        text = f"{self._setting.name_of(self._rank)} cannot reach {goal}: {self._dial_problem}."
        self._notices.unreached(text if is_cut_off and plan.checks != "off" else "", self._turned_away_at)

    def _look_around(self) -> None:
        try:
            self._pulse.send(b".")
        except BlockingIOError:
            pass
        except OSError:
            self._wish = self._wish or _failed(f"The run's supervisor on {self._plan.host} was killed.")
        if self._got_term and self._setting.leaves_on_term:
            self._leaves = True
        elif self._got_term or self._setting.execution.stop.exists():
            self._wish = self._wish or {"state": "stopped", "cause": ""}
        started, limit = self._state["startedAt"], self._plan.timeout
        if started and limit is not None and time.time() - started > limit:
            self._wish = self._wish or _failed(f"The run reached its timeout of {limit:g} s.")

    def _status(self) -> Json:
        if not self._workers:
            phase = "idle"
        elif self._kill_at is not None:
            phase = "running" if self._is_busy else "finished"
        elif self._workers.have_ended:
            phase = "finished"
        else:
            phase = "running" if self._workers.have_started else "starting"
        return {
            "rank": self._rank,
            "name": self._setting.name_of(self._rank),
            "card": {"procs": self._setting.shares.procs, "address": self._addresses[0], **self._introduction},
            "serial": self._order.get("serial"),
            "attempt": self._state["attempt"],
            "phase": phase,
            "failures": self._failures[:_MOST_FAILURES],
            "verdict": self._wish,
            "leaves": self._leaves,
            "check": self._inspection.status() if self._inspection else None,
            "printed": int(self._log.job_spoke_at * 4),  # coarse, since each change is a message
        }

    def _seek_leader(self, now: float) -> None:
        plan, waited = self._plan, now - self._alone_since
        patience = plan.rejoin_timeout if self._state["attempt"] else plan.join_timeout
        if not self._next_dial:
            self._dial(now)  # at least once, so that the others learn of a stop
        elif self._leaves:
            self._outcome = {"state": "left"}
        elif self._wish and not self._spreads_refusal(now):
            self._outcome = self._wish
        elif waited > patience:
            self._outcome = _failed(
                f"{self._setting.name_of(self._rank)} could not reach node 0 at {plan.leader} port {plan.port} within "
                f"{patience:g} s: {self._dial_problem}. {plan.advice}"
            )
        elif now >= self._next_dial:
            self._dial(now)

    def _dial(self, now: float) -> None:
        self._next_dial = now + (0.05 if now - self._alone_since < 2 else 0.5)
        try:
            if self._rank == 0 and not self._coordinator:
                self._coordinator = Coordinator(self._plan, now)
            connection = socket.create_connection((network.resolve(self._plan.leader)[1], self._plan.port), timeout=2)
            self._addresses = (connection.getsockname()[0], connection.getpeername()[0])
            self._link, self._order = Link(connection, self._plan.token, "node", now), {}
        except LaunchError as error:
            self._outcome = _failed(str(error))
        except OSError as error:
            self._dial_problem, self._turned_away_at = error.strerror or str(error), int(time.time())

    def _spreads_refusal(self, now: float) -> bool:
        """Whether to stay a little, so that the other machines do not wait for this one in vain."""
        is_wanted = self._setting.refusal and not (self._got_term or self._setting.execution.stop.exists())
        return bool(is_wanted) and now < _TELLS_ITS_REFUSAL_FOR

    def _listen(self, link: Link, now: float) -> None:
        for order in link.receive(now):
            self._obey(order)
        is_silent = now - link.heard > (self._plan.silence if self._order else min(self._plan.silence, 5))
        if self._outcome or not (link.problem or is_silent):
            return
        self._dial_problem = link.problem or f"it has been silent for {now - link.heard:.0f} s"
        self._turned_away_at = int(time.time()) if link.problem else 0
        link.close()
        self._link = None
        if not self._order:
            return
        self._alone_since = now
        self._wish = self._order["verdict"] or self._wish
        if self._kill_at is None:
            self._kill()
        if not self._wish and self._order["phase"] != "gather":
            cause = f"{self._setting.name_of(self._rank)} lost node 0 ({self._plan.leader}): {self._dial_problem}."
            self._log.say(cause)
            if self._state["attempt"] > self._plan.restarts:
                self._wish = _failed(cause)

    def _obey(self, order: Json) -> None:
        previous, self._order = self._order, order
        self._notices.warn(order.get("warnings", []))
        if order["phase"] == "run" and order["attempt"] > self._state["attempt"]:
            self._inspect(order.get("check"), self._clock.now())  # its listener closes before any rank starts
            self._begin(order)
        elif order["phase"] == "drain":
            self._kill()
        elif order["phase"] == "end":
            self._outcome = {**order["verdict"], "isAgreed": True}
        elif order["phase"] == "gather":
            if previous.get("phase") == "drain":
                self._log.say(f"Attempt {order['attempt']} failed. {order['cause']}")
            if self._leaves:
                self._outcome = {"state": "left"}
        if order.get("started"):
            self._state["state"] = "running"

    def _begin(self, order: Json) -> None:
        self._state.update(attempt=order["attempt"], worldSize=order["worldSize"])
        self._state["startedAt"] = self._state["startedAt"] or time.time()
        self._save()
        own, leader = self._addresses
        known = network.interfaces()
        interface = known.get(own.partition("%")[0])
        self._log.say(
            f"Node {self._rank} of {self._plan.nodes} on {self._plan.host}, attempt {order['attempt']}: "
            f"meeting at {leader} port {order['port']} through {interface or own}"
        )
        variables = environment.for_interface(interface, list(known.values()))
        attempt = workers.Attempt(order["attempt"], leader, order["port"], interface, variables, order["peers"])
        if self._door:
            self._workers = visited.start(self._setting, self._rank, attempt, self._log, self._door)
        else:
            self._workers = torchrun.start(self._setting, self._rank, attempt, self._log)

    def _stop(self, running: workers.Workers, now: float) -> None:
        if self._kill_at is None:
            self._kill_at, self._is_busy = time.monotonic() + self._plan.stop_grace, True
            self._log.say(f"Stopping: SIGTERM now, SIGKILL in {self._plan.stop_grace:g} s")
            # The coordinator must learn of the stop before it hears of ranks that die of it.
            if self._link:
                self._link.tell(self._status(), now)
        self._is_busy = running.terminate() and time.monotonic() < self._kill_at
        if not self._is_busy and not self._link:
            self._kill()

    def _kill(self) -> None:
        if self._workers:
            self._workers.kill()
        self._workers = self._kill_at = None

    def _save(self) -> None:
        if self._metrics:
            self._state.update(metrics=self._metrics.latest, earlierMetrics=self._metrics.earlier)
        if self._state != self._saved:
            with suppress(OSError):  # on a full disk, the next step tries again
                records.write(self._setting.execution.node(self._rank), self._state)
                self._saved = dict(self._state)

    def _finish(self, outcome: Json) -> int:
        if self._link:
            self._link.close()
        if self._metrics:
            self._metrics.read_now()
            if self._metrics.problem:
                self._log.say(self._metrics.problem)
        if outcome["state"] in records.ENDED and not self._leaves:
            self._state.update(outcome, endedAt=time.time())
            self._log.say(f"The run {outcome['state']}. {outcome['cause']}".strip())
        self._save()
        deadline = self._clock.now() + _SAYS_GOODBYE_FOR
        self._link = self._outcome = None
        while self._coordinator:
            now = self._clock.now()
            self._look_around()
            self._coordinator.step(now)
            is_awaited = not self._coordinator.has_met_everyone and self._spreads_refusal(now)
            if not is_awaited and (self._leaves or not self._coordinator.has_listeners or now > deadline):
                break
            self._wait()
        return EXIT_CODES["stopped" if self._leaves else outcome["state"]]
