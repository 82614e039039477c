"""The one process that holds a stack's queued runs on a machine, and starts each in its turn. It ends with the last.

A run of several hosts starts in two steps, which the waiter of its node 0 leads. First every host holds the run's GPUs
back for a moment. If all could, they are told to go; if not, they let go again.
"""

from __future__ import annotations

import fcntl
import json
import math
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Callable, Sequence

from .. import store, system
from ..errors import LaunchError
from ..launch import comeback, mounts, verbs
from ..launch.notices import Webhook
from ..launch.output.writer import Masker
from ..protocol import Json, Need, from_json, to_json
from ..store import Execution
from . import entries, line, needs, outcomes, peers
from .entries import TELL, Entry, Peer

_TICK = 0.25
_HOLDS_FOR = 15
# The nodes of a queued run start together. If one dies before they have met, the others must not keep their GPUs long.
_MEET_WITHIN = 90
# A run whose other hosts do not have it in their lines for this long stands aside, and holds nobody up.
_STANDS_ASIDE_AFTER = 15
_ROLL_CALL_EVERY = 3
# The runs that a reboot has interrupted come first, and so do the queues that are slower to start.
_SETTLES_AFTER_BOOT = 20
_OPEN_THE_PORTS = "A firewall or a route may be in the way. Allow TCP ports 20000 to 29399 between the hosts."


@dataclass(eq=False)
class _Waiting:
    entry: Entry
    ticket: line.Ticket | None
    text: str = ""
    is_blocked: bool = False
    met: list[Need] | None = None
    is_due: bool = False  # it waits for nothing but GPUs and peers
    given: list[str] | None = None  # once its turn has come on this machine
    held_until: float = 0
    goes: bool = False  # that is decided, for all its hosts
    is_busy: bool = False  # a thread has it
    try_at: float = 0
    confirmed_at: float = 0  # when all its peers last had it due
    peers_text: str = ""
    errand: Future[Json] | None = None
    in_turn: ThreadPoolExecutor = field(default_factory=partial(ThreadPoolExecutor, 1))  # does and undoes that

    @property
    def leads(self) -> bool:
        return not self.entry.errand and self.entry.request.ranks[:1] in ([], [0])

    @property
    def decision(self) -> Path:
        return self.entry.execution.scratch / "goes.json"


class Waiter:
    def __init__(self, root: str) -> None:
        self._root, self._began, self._boot = root, time.monotonic(), system.boot()
        self._lock, self._news = threading.RLock(), threading.Event()
        self._waiting: dict[str, _Waiting] = {}
        self._line = line.Line(system.fingerprint([root, os.getuid()])[:16])
        self._outcomes = outcomes.Outcomes(root)
        self._running: dict[str, list[Execution]] = {}  # by sweep
        self._needs: dict[str, Sequence[Need]] = {}
        self._missing: dict[str, str] = {}  # by each set of mounts, the one that does not answer
        self._heard: set[str] = set()  # the peers that have ever answered
        self._threads: list[threading.Thread] = []
        self._texts: Json = {}
        self._touched_at = 0.0

    def run(self) -> None:
        server = peers.Server(self._root, self._answer)
        for watch in (self._watch_shares, self._call_the_roll):
            threading.Thread(target=watch, daemon=True).start()
        while self._load() or any(each.is_alive() for each in self._threads):
            self._plan()
            self._report()
            server.serve(next((each.entry.address for each in self._all() if each.entry.address), ""), _TICK)
        server.serve("", 0)
        self._line.publish([])

    def _all(self) -> list[_Waiting]:
        return list(self._waiting.values())

    def _load(self) -> bool:
        keys = entries.keys(self._root)
        with self._lock:
            for gone in [self._waiting.pop(key) for key in self._waiting.keys() - keys]:
                if gone.goes:
                    self._running.get(gone.entry.request.sweep, []).append(gone.entry.execution)
                elif gone.leads and any(peer.errand for peer in gone.entry.peers):
                    self._in_thread(gone, partial(self._tell_all, gone, "drop", _errands(gone)))
            for key in sorted(keys - self._waiting.keys()):
                try:
                    self._add(key)
                except (LaunchError, KeyError, TypeError) as error:
                    job, _, number = key.rpartition("@")
                    with suppress(LaunchError, ValueError):
                        execution = store.execution_in(self._root, job, int(number))
                        entries.end(execution, f"Its entry in the queue cannot be read: {error}")
                    system.delete(store.entries_folder(self._root) / f"{key}.json")
        return bool(keys)

    def _add(self, key: str) -> None:
        # A run's record is written just after its entry.
        if not (entry := entries.load(self._root, key)) or not (entry.errand or entry.execution.exists()):
            return
        # The trials of a sweep share theirs, which may name hundreds of runs.
        shared = self._needs.setdefault(system.fingerprint(to_json(entry.request.needs)), entry.request.needs)
        entry = replace(entry, request=replace(entry.request, needs=shared))
        self._waiting[key] = new = _Waiting(
            entry, line.ticket_of(entry.request, entry.demand) if entry.demand else None
        )
        if not entry.errand and (decided := system.load(new.decision)):
            self._decide(new, decided["needs"])
        if entry.request.slots and (sweep := entry.request.sweep) not in self._running:
            trials = (each.record for each in verbs.trials(self._root, sweep))
            found = (store.execution_in(self._root, each.job, each.execution) for each in trials)
            self._running[sweep] = [each for each in found if each.has_had_a_launcher()]
        self._news.set()

    def _plan(self, holding: _Waiting | None = None) -> None:
        """Say of each run what it waits for, and set those going whose turn has come."""
        with self._lock:
            now = time.monotonic()
            runs = [each for each in self._all() if not each.entry.errand]
            due = self._due(sorted(runs, key=lambda each: (each.held_until < now, _order(each))), now)
            for each in due:
                each.given = each.given if each.held_until > now else None if each.ticket else []
            if wanting := [each for each in due if each.ticket]:
                with self._line.locked():
                    self._allot(wanting, holding, now)
            else:
                self._line.publish([])
            for each in due:
                if each.given is not None:
                    if each is holding or not each.entry.peers or each.goes:
                        each.held_until = max(each.held_until, now + _HOLDS_FOR)
                    each.text = each.peers_text or ("starts" if each.goes or not each.entry.peers else "")
                    if (each.leads or each.goes) and not each.is_busy and now > each.try_at:
                        self._in_thread(each, partial(self._start, each))

    def _due(self, runs: Sequence[_Waiting], now: float) -> list[_Waiting]:
        self._running = {sweep: [each for each in own if not outcomes.of(each)] for sweep, own in self._running.items()}
        slots = Counter({sweep: len(own) for sweep, own in self._running.items()})
        self._outcomes.expire()
        due = []
        verdicts: dict[int, needs.Verdict] = {}
        for each in runs:
            entry, request, was_due = each.entry, each.entry.request, each.is_due
            each.is_blocked = False
            if each.met is None:
                if id(request.needs) not in verdicts:
                    look = partial(self._outcomes.look, has_board=bool(entry.board))
                    verdicts[id(request.needs)] = needs.judge(request.needs, look)
                each.met, each.text, each.is_blocked = verdicts[id(request.needs)]
            missing = self._missing.get(str(entry.mounts), "its volumes") if entry.mounts else ""
            is_early = each.ticket and request.boot not in ("", self._boot) and now - self._began < _SETTLES_AFTER_BOOT
            is_held, each.is_due = each.held_until > now, False
            if each.met is None and not is_held:
                pass
            elif (missing or is_early) and not is_held:
                each.text = f"waits for {missing or f'{request.host} to settle after its reboot'}"
            elif request.slots and slots[request.sweep] >= request.slots and not is_held:
                each.text = f"waits for another trial of {request.sweep} to end"
            else:
                each.is_due, each.confirmed_at = True, each.confirmed_at if was_due else now
                if is_held or each.goes or not entry.peers or now - each.confirmed_at < _STANDS_ASIDE_AFTER:
                    slots[request.sweep] += 1
                    due.append(each)
                    continue
                each.text = each.peers_text
                if request.boot == self._boot and (unheard := [p for p in entry.peers if p.name not in self._heard]):
                    each.text, each.is_blocked = f"it {_silent(unheard[0])}.\n  {_OPEN_THE_PORTS}", True
            each.given = None
        return due

    def _allot(self, wanting: Sequence[_Waiting], holding: _Waiting | None, now: float) -> None:
        def tickets() -> list[line.Ticket]:
            # The other nodes of a run that goes are waiting for this one, which may have lost its hold by a kill.
            own = ((each.ticket._replace(at=0) if each.goes else each.ticket, each) for each in wanting if each.ticket)
            return [
                ticket._replace(held=each.given) if each.given and each.held_until > now else ticket
                for ticket, each in own
            ]

        allotted = self._line.allot(tickets())
        for each in wanting:
            assert each.ticket
            if isinstance(found := allotted[each.ticket.name], str):
                count = "the" if each.ticket.takes_all else each.ticket.least
                each.text = f"waits for {count} GPU{'s' * (count != 1)} on {each.entry.request.host}: {found}"
            else:
                each.given = found
                if each is holding or not each.entry.peers or each.goes:
                    each.held_until = max(each.held_until, now + _HOLDS_FOR)
        self._line.publish(tickets())

    def _report(self) -> None:
        texts = {key: [each.text, each.is_blocked] for key, each in self._waiting.items() if each.text}
        with suppress(OSError):
            if texts != self._texts or time.monotonic() - self._touched_at > _HOLDS_FOR / 3:
                store.write(entries.status_file(self._root), {"entries": texts})
                self._texts, self._touched_at = texts, time.monotonic()

    def _in_thread(self, waiting: _Waiting, work: Callable[[], object]) -> None:
        def do() -> None:
            try:
                work()
            finally:
                waiting.is_busy, waiting.try_at = False, max(waiting.try_at, time.monotonic() + _TICK)

        waiting.is_busy = True
        self._threads = [*(each for each in self._threads if each.is_alive()), threading.Thread(target=do)]
        self._threads[-1].start()

    def _start(self, waiting: _Waiting) -> None:
        entry, execution = waiting.entry, waiting.entry.execution
        try:
            if not waiting.goes:
                if entry.peers and not self._all_hold(waiting):
                    return
                self._decide(waiting, to_json(waiting.met))
            if waiting.leads:
                self._tell_all(waiting, "go", entry.peers)
            self._carry_out(waiting, entry.command)
            if execution.queued.exists():
                raise LaunchError("its launcher has not started.")
        except (LaunchError, OSError) as error:
            cause = Masker(entry.request.secret_env.values()).mask_text(f"It could not leave the queue: {error}")
            if execution.queued.exists():
                entries.end(execution, cause)
                (webhook := Webhook(entry.request, print)).tell("failed", cause, 1)
                webhook.finish()
            if waiting.leads:
                self._tell_all(waiting, "drop", entry.peers, cause=cause)

    def _decide(self, waiting: _Waiting, met: list[Json]) -> None:
        """On the disk too, so that a waiter which is killed now does not leave the other hosts waiting."""
        if waiting.entry.peers:
            system.store(waiting.decision, {"needs": met})
        with self._lock:
            waiting.met, waiting.goes, waiting.peers_text = [from_json(Need, each) for each in met], True, ""
            waiting.held_until = math.inf if waiting.given is not None else 0

    def _carry_out(self, waiting: _Waiting, command: Sequence[str]) -> subprocess.CompletedProcess[bytes]:
        entry = waiting.entry
        request = replace(entry.request, needs=waiting.met or (), is_due=True, join_timeout=_MEET_WITHIN)
        if waiting.ticket and not entry.message.get("gpuVariable"):  # a swarm chooses for itself
            request = self._line.limited(request, waiting.ticket, waiting.given or ())
        message = json.dumps({**entry.message, "request": to_json(request)}).encode()
        done = subprocess.run(command, input=message, capture_output=True, cwd="/", env=entry.environment)
        if done.returncode not in (0, comeback.LATER * bool(entry.errand)):
            raise LaunchError(done.stderr.decode(errors="replace").strip()[-2000:] or "its start was killed.")
        return done

    def _all_hold(self, waiting: _Waiting) -> bool:
        """The hosts first, since an errand may take up GPUs."""
        nodes = [peer for peer in waiting.entry.peers if not peer.errand]
        while waiting.entry.file.exists():
            self._plan(holding=waiting)
            if waiting.given is None:
                return False
            answers = self._ask_all(waiting, "hold", nodes)
            if all(each.get("holds") for each in answers):
                answers = self._ask_all(waiting, "hold", _errands(waiting))
            for cause in (each["cause"] for each in answers if each.get("cause")):
                raise LaunchError(cause)
            if all(each.get("holds") for each in answers):
                return True
            waiting.peers_text = next(each["text"] for each in answers if not each.get("holds"))
            if not any(each.get("isAtWork") for each in answers):
                break
            time.sleep(_TICK)
        waiting.held_until = 0
        self._ask_all(waiting, "release", waiting.entry.peers)
        return False

    def _ask_all(self, waiting: _Waiting, verb: str, asked: Sequence[Peer], **more: object) -> list[Json]:
        def ask(peer: Peer) -> Json:
            question = {
                "verb": verb,
                "key": waiting.entry.key(peer.errand),
                "needs": to_json(waiting.met or ()),
                **more,
            }
            return peers.ask(peer, question) or {"text": _silent(peer), "isSilent": True}

        with ThreadPoolExecutor(len(asked) or 1) as threads:
            return list(threads.map(ask, asked))

    def _tell_all(self, waiting: _Waiting, verb: str, told: Sequence[Peer], **more: object) -> None:
        """A waiter that was killed has the time to come back."""
        deadline = time.monotonic() + _MEET_WITHIN / 2
        while told and time.monotonic() < deadline:
            answers = self._ask_all(waiting, verb, told, **more)
            told = [peer for peer, answer in zip(told, answers) if answer.get("isSilent") and verb == "go"]
            time.sleep(_TICK * bool(told))

    def _answer(self, question: Json) -> Json:
        self._load()
        if (verb := question["verb"]) == "roll":
            return {"due": [key for key, each in self._waiting.items() if each.is_due or each.entry.errand]}
        if not (waiting := self._waiting.get(question["key"])):
            return {"text": "waits for a host that does not have it in its queue"}
        if waiting.entry.errand:
            return self._answer_of_errand(waiting, verb, question["needs"])
        if verb == "hold":
            self._plan(holding=waiting)
        elif verb == "go":
            self._decide(waiting, question["needs"])
        elif verb == "drop":
            entries.end(waiting.entry.execution, question["cause"])
        elif not waiting.goes:
            waiting.held_until = 0
        return {"holds": waiting.given is not None, "text": waiting.text}

    def _answer_of_errand(self, waiting: _Waiting, verb: str, met: list[Json]) -> Json:
        def work(command: Sequence[str]) -> Json:
            try:
                done = self._carry_out(waiting, command)
            except (LaunchError, OSError) as error:
                return {"cause": str(error)}
            return {"holds": not done.returncode, "text": done.stderr.decode(errors="replace")}

        entry = waiting.entry
        if verb == "hold" and not waiting.errand:
            waiting.met = [from_json(Need, each) for each in met]
            waiting.errand = waiting.in_turn.submit(work, entry.command)
            self._in_thread(waiting, waiting.errand.result)
        elif verb in ("release", "drop") and waiting.errand:
            waiting.errand = None
            if entry.undo:
                self._in_thread(waiting, waiting.in_turn.submit(work, entry.undo).result)
        if verb in ("go", "drop"):
            system.delete(entry.file)
        if waiting.errand and waiting.errand.done():
            return waiting.errand.result()
        return {"isAtWork": True, "text": f"waits for {entry.request.host}"}

    def _call_the_roll(self) -> None:
        """One question to each host, however many runs wait."""
        while True:
            time.sleep(_ROLL_CALL_EVERY)
            due = [each for each in self._all() if each.is_due and each.entry.peers]
            asked = {peer.name: peer for each in due for peer in each.entry.peers}
            with ThreadPoolExecutor(len(asked) or 1) as threads:
                answers = threads.map(partial(peers.ask, question={"verb": "roll"}), asked.values())
            rolls = {name: answer and set(answer["due"]) for name, answer in zip(asked, answers)}
            self._heard.update(name for name, roll in rolls.items() if roll is not None)
            for each in due:
                absent = (
                    peer for peer in each.entry.peers if each.entry.key(peer.errand) not in (rolls[peer.name] or ())
                )
                if peer := next(absent, None):
                    each.peers_text = (
                        _silent(peer) if rolls[peer.name] is None else f"waits for its node on {peer.name}"
                    )
                else:
                    each.confirmed_at, each.peers_text = time.monotonic(), each.peers_text * each.leads

    def _watch_shares(self) -> None:
        """All that touches a share is done here, since one may hang."""
        while True:
            self._news.clear()
            known = [each.entry for each in self._all()]
            self._missing = {
                key: mounts.missing(each) for key, each in {str(e.mounts): e.mounts for e in known}.items()
            }
            known = [each for each in known if each.board and not self._missing[str(each.mounts)]]
            for entry in (each for each in known if each.errand == TELL):
                with suppress(OSError):
                    if outcome := outcomes.of(entry.execution):
                        outcomes.tell(entry.board, entry.request.notes.launch_id, outcome)
                        system.delete(entry.file)
            for board in {each.board for each in known}:
                self._outcomes.read(board)
            self._news.wait(1)


def _order(waiting: _Waiting) -> tuple[float, str]:
    request = waiting.entry.request
    return request.provenance.submitted_at if request.provenance else 0, request.job


def _errands(waiting: _Waiting) -> list[Peer]:
    return [peer for peer in waiting.entry.peers if peer.errand]


def _silent(peer: Peer) -> str:
    return f"waits for {peer.name}, whose queue does not answer at {peer.address} port {peer.ports[0]}"


def main() -> None:
    """Its last argument is the stack's folder. Before that comes its own, if it has a unit."""
    life, root = sys.argv[-2:]
    with entries.waiter_lock(root).open("wb") as lock:
        # Whoever looks whether there is a waiter has the lock for a moment.
        if system.wait_until(lambda: _takes(lock.fileno()), 1, 0.01):
            while True:
                # A new one takes the place of one that is killed.
                if not (pid := os.fork()):
                    Waiter(root).run()
                    os._exit(0)
                if os.waitpid(pid, 0)[1]:
                    time.sleep(1)
                with system.locked(entries.folder(root)):
                    if not entries.keys(root):
                        lock.close()
                        break
    if life:
        system.delete(Execution(Path(life)).saved)


def _takes(lock: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
