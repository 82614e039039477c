"""One node's launcher: it follows the coordinator's orders, and decides alone when it has none."""

from __future__ import annotations

import selectors
import signal
import socket
import time

from . import vigil
from .checks.inspection import Inspection
from .clock import AwakeClock
from .coordinator import Coordinator
from .crew import Crew
from .door import Door
from .errors import LaunchError
from .journal import Journal
from .masking import Masker
from .notices import Notices
from .output import Log
from .records import Json
from .setting import Setting
from .unpacking import Unpacking
from .uplink import Uplink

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
        self._name = setting.name_of(rank)
        self._log = Log(setting.execution.log(rank), Masker(self._plan.secret_env.values()), setting.echo)
        self._journal = Journal(setting, rank, self._log)
        self._clock = AwakeClock()
        self._notices = Notices(self._log, self._journal.state)
        self._inspection: Inspection | None = None
        self._coordinator: Coordinator | None = None
        self._uplink = Uplink(self._plan)
        self._unpacking = Unpacking(setting, rank, self._log.say)
        door = None if setting.refusal else self._open_door()
        self._introduction = door.introduction() if door else {}
        self._crew = Crew(setting, rank, self._log, door)
        self._wish = _failed(setting.refusal) if setting.refusal else None  # the verdict that this node asks for
        self._outcome: Json | None = None
        self._got_term = self._leaves = False
        self._alone_since = self._next_dial = self._next_look = 0.0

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
        if self._journal.attempt > self._plan.restarts:
            self._outcome = _failed(f"The launcher of {self._name} died.")
        while not self._outcome:
            self._step(self._clock.now())
            self._wait(0 if self._outcome else _TICK / 10 if self._unpacking.is_busy else _TICK)
        self._crew.kill()
        self._inspect(None, 0)
        self._uplink.close()
        self._journal.finish(None if self._leaves else self._outcome)
        self._see_the_others_off()
        return EXIT_CODES["stopped" if self._leaves else self._outcome["state"]]

    def _wait(self, seconds: float) -> None:
        with _Selector() as selector:
            for part in (self._coordinator, self._crew, self._uplink):
                for descriptor in part.descriptors() if part else []:
                    selector.register(descriptor, selectors.EVENT_READ)
            if self._inspection:
                selector.register(self._inspection.bell, selectors.EVENT_READ)
            selector.select(seconds)

    def _step(self, now: float) -> None:
        if now >= self._next_look:
            self._next_look = now + _TICK / 2
            self._look_around()
        if not self._wish:
            self._unpacking.step(self._uplink.standing_order.get("isUnpacked", False))
            if self._unpacking.problem:
                self._setting.refusal = self._log.masker.mask_text(self._unpacking.problem)
                self._wish = _failed(self._setting.refusal)
        if self._coordinator:
            self._coordinator.step(now)
        if self._uplink.is_open:
            self._listen(now)
        elif self._crew.is_idle:
            self._seek_leader(now)
        self._inspect(self._uplink.standing_order.get("check"), now)
        self._take_notice(now)
        self._crew.poll(now)
        if not self._crew.is_idle and (self._wish or self._leaves or self._uplink.order["phase"] == "stop"):
            self._stop(now)
        self._uplink.tell(self._status(), now)
        self._journal.save()

    def _inspect(self, order: Json | None, now: float) -> None:
        if self._inspection and self._inspection.round != (order or {}).get("round"):
            self._inspection.close()
            self._inspection = None
        if order and not self._inspection and not order["isJudged"]:
            self._inspection = Inspection(self._setting, self._rank, self._uplink.own_address, order["round"], now)
        if order and self._inspection:
            self._inspection.follow(order, now)

    def _take_notice(self, now: float) -> None:
        plan, uplink, order = self._plan, self._uplink, self._uplink.standing_order
        is_silent = order and uplink.silent_for(now) > vigil.WORRIES_AFTER
        self._notices.silence(
            vigil.silence([f"node 0 ({plan.leader})"], plan) if is_silent else order.get("silence", "")
        )
        self._notices.stall(order.get("quietFor"), order.get("phase") == "run")
        self._notices.awaited(self._coordinator.awaited(now) if self._coordinator else [], plan.advice)
        is_cut_off = not order and uplink.turned_away_at and now - self._alone_since > vigil.WORRIES_AFTER
        text = f"{self._name} cannot reach node 0 at {plan.leader} port {plan.port}: {uplink.problem}."
        self._notices.unreached(text if is_cut_off and plan.checks != "off" else "", uplink.turned_away_at)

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
        started, limit = self._journal.state["startedAt"], self._plan.timeout
        if started and limit is not None and time.time() - started > limit:
            self._wish = self._wish or _failed(f"The run reached its timeout of {limit:g} s.")

    def _status(self) -> Json:
        return {
            "rank": self._rank,
            "name": self._name,
            "card": {"procs": self._setting.shares.procs, "address": self._uplink.own_address, **self._introduction},
            "serial": self._uplink.order.get("serial"),
            "attempt": self._journal.attempt,
            "phase": self._crew.phase,
            "failures": self._crew.failures[:_MOST_FAILURES],
            "succeeded": self._crew.succeeded[:_MOST_FAILURES],
            "isUnpacked": self._unpacking.is_done,
            "verdict": self._wish,
            "leaves": self._leaves,
            "check": self._inspection.status() if self._inspection else None,
            "printed": int(self._log.job_spoke_at * 4),  # coarse, since each change is a message
        }

    def _seek_leader(self, now: float) -> None:
        plan, waited = self._plan, now - self._alone_since
        patience = plan.rejoin_timeout if self._journal.attempt else plan.join_timeout
        if not self._next_dial:
            self._dial(now)  # at least once, so that the others learn of a stop
        elif self._leaves:
            self._outcome = {"state": "left"}
        elif self._wish and not self._spreads_refusal(now):
            self._outcome = self._wish
        elif waited > patience:
            self._outcome = _failed(
                f"{self._name} could not reach node 0 at {plan.leader} port {plan.port} within "
                f"{patience:g} s: {self._uplink.problem}. {plan.advice}"
            )
        elif now >= self._next_dial:
            self._dial(now)

    def _dial(self, now: float) -> None:
        self._next_dial = now + (0.05 if now - self._alone_since < 2 else 0.5)
        try:
            if self._rank == 0 and not self._coordinator:
                self._coordinator = Coordinator(self._plan, now)
            self._uplink.dial(now)
        except LaunchError as error:
            self._outcome = _failed(str(error))
        except OSError as error:
            self._uplink.note_failure(error)

    def _spreads_refusal(self, now: float) -> bool:
        """Whether to stay a little, so that the other machines do not wait for this one in vain."""
        is_wanted = self._setting.refusal and not (self._got_term or self._setting.execution.stop.exists())
        return bool(is_wanted) and now < _TELLS_ITS_REFUSAL_FOR

    def _listen(self, now: float) -> None:
        previous = self._uplink.order
        for order in self._uplink.receive(now):
            self._obey(order, previous)
            previous = order
        if not self._outcome:
            self._uplink.close_if_dead(now)
        if self._uplink.order and not self._uplink.is_open:
            self._lose_leader(self._uplink.order, now)

    def _lose_leader(self, last_order: Json, now: float) -> None:
        self._alone_since = now
        self._wish = last_order["verdict"] or self._wish
        if not self._crew.is_stopping:
            self._crew.kill()
        if not self._wish and last_order["phase"] != "gather":
            cause = f"{self._name} lost node 0 ({self._plan.leader}): {self._uplink.problem}."
            self._log.say(cause)
            if self._journal.attempt > self._plan.restarts:
                self._wish = _failed(cause)

    def _obey(self, order: Json, previous: Json) -> None:
        self._notices.warn(order.get("warnings", []))
        if order["phase"] == "run" and order["attempt"] > self._journal.attempt:
            self._inspect(order.get("check"), self._clock.now())  # its listener closes before any rank starts
            self._journal.begin(order["attempt"], order["worldSize"])
            self._crew.start(order, self._uplink.own_address, self._uplink.leader_address)
        elif order["phase"] == "drain":
            self._crew.kill()
        elif order["phase"] == "end":
            self._outcome = {**order["verdict"], "isAgreed": True}
        elif order["phase"] == "gather":
            if previous.get("phase") == "drain":
                self._log.say(f"Attempt {order['attempt']} failed. {order['cause']}")
            if self._leaves:
                self._outcome = {"state": "left"}
        if order.get("started"):
            self._journal.state["state"] = "running"

    def _stop(self, now: float) -> None:
        if not self._crew.is_stopping:
            self._crew.begin_grace()
            # The coordinator must learn of the stop before it hears of ranks that die of it.
            self._uplink.tell(self._status(), now)
        self._crew.terminate()
        if self._crew.phase == "finished" and not self._uplink.is_open:
            self._crew.kill()

    def _see_the_others_off(self) -> None:
        """Node 0 stays until they have its verdict."""
        deadline = self._clock.now() + _SAYS_GOODBYE_FOR
        while self._coordinator:
            now = self._clock.now()
            self._look_around()
            self._coordinator.step(now)
            is_awaited = not self._coordinator.has_met_everyone and self._spreads_refusal(now)
            if not is_awaited and (self._leaves or not self._coordinator.has_listeners or now > deadline):
                break
            self._wait(_TICK)
