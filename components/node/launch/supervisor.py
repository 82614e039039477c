"""The process that outlives a machine's nodes: it replaces a launcher that dies, and leaves nothing behind."""

from __future__ import annotations

import inspect
import json
import os
import select
import shutil
import signal
import socket
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Callable, NoReturn

from .. import system
from ..errors import LaunchError
from ..protocol import Event, LaunchRequest, RunRecord, from_json
from ..store import Execution
from . import comeback, mounts, validation
from .context import NodeContext
from .group.watchdog import AwakeClock
from .node import EXIT_CODES, Node
from .notices import Notices
from .output.writer import Masker
from .remote import exec_client
from .workers import agent, environment, gpus, hooks, processes, torchrun

_CRASHED = 70
# A launcher may be busy for this long with processes that do not die.
_LEEWAY = 0.7


@dataclass
class _Launcher:
    rank: int
    heartbeat: socket.socket
    heard: float


def prepare(context: NodeContext) -> None:
    """Make the run's folders and its record. What stands in the way of the run is recorded as its refusal."""
    request, execution = context.request, context.execution
    try:
        for path in () if context.refusal else (request.output, request.cwd):
            os.makedirs(path, exist_ok=True)
    except OSError as error:
        context.refusal = f"{request.host} cannot write {error.filename}: {error.strerror}."
    context.refusal = Masker(request.secret_env.values()).mask_text(context.refusal)
    for folder in (execution.logs, execution.nodes, execution.stacks, context.hooks_file.parent):
        folder.mkdir(parents=True, exist_ok=True)
    # The programs that run alone become files of the run, so that an upgrade of trainup cannot change them.
    context.agent_file.write_text(inspect.getsource(agent), encoding="utf-8")
    context.hooks_file.write_text(inspect.getsource(hooks), encoding="utf-8")
    if request.has_exec_server:
        context.exec_client_file.write_text(inspect.getsource(exec_client), encoding="utf-8")
    execution.keep_code()
    record = replace(
        RunRecord.of(request),
        world_size=request.nodes * context.allocation.procs,
        created_at=time.time(),
        tag=context.tag,
        exec_folder=str(request.exec_folder) if request.has_exec_server else None,
        refusal=context.refusal,
        root=str(execution.root),
        inode=execution.lock.stat().st_ino,
    )
    context.mounts = mounts.survey(request.mounts)
    if request.comes_back:
        _save(context)
    execution.write_record(record)
    system.delete(execution.queued)


def _save(context: NodeContext) -> None:
    """It comes back with as many ranks, and on the GPUs that it has now. A swarm reserves them anew."""
    request, given = context.request, context.allocation
    if given.gpus:
        choices = request.gpu_choices if request.gpu_variable else list(given.memory)
        request = replace(request, gpus=given.gpus, procs_per_node=given.procs, gpu_choices=choices)
    request = replace(request, busy_gpus={} if request.in_container else None)
    if not request.restarts:  # it comes back only to record its end
        request = replace(request, secret_env={}, pip_env={})
    context.execution.save(request, mounts=context.mounts, environment=context.login_variables)


class Supervisor:
    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self._clock = AwakeClock()
        self._launchers: dict[int, _Launcher] = {}
        self._deaths = dict.fromkeys(context.request.ranks, 0)
        self._got_term = False
        self._exit_code = 0
        self._polled_at = 0.0
        self.notices = Notices(context.request, context.execution)
        processes.take_charge()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._pass_on_term)

    def _pass_on_term(self, *_: object) -> None:
        self._got_term = True

    def run(self) -> int:
        try:
            if not (self._context.request.layers or self._context.refusal):
                torchrun.start_forker(self._context)  # so that it imports torch while the nodes meet
            for rank in self._context.request.ranks:
                self._start(rank)
            while self._launchers:
                self._watch()
        finally:
            processes.kill_all(self._context.tag, [os.getpid()])
            self._reap()
            shutil.rmtree(self._context.request.exec_folder, ignore_errors=True)
            if not self._is_to_come_back():
                shutil.rmtree(self._context.execution.scratch, ignore_errors=True)
        return self._exit_code

    def run_to_exit(self, alive: int) -> NoReturn:
        """The run is seen to have ended, and its GPUs are free, before the webhook is waited for."""
        self.run()
        gpus.release(comes_back=self._is_to_come_back())
        os.close(alive)
        self.notices.finish()
        os._exit(comeback.LATER if self._is_to_come_back() else comeback.OVER)

    def _is_to_come_back(self) -> bool:
        request = self._context.request
        return request.comes_back and not self._context.execution.ending(request.ranks[0])

    def _start(self, rank: int) -> None:
        ours, theirs = socket.socketpair()
        theirs.setblocking(False)
        sys.stdout.flush()
        pid = os.fork()
        if pid:
            theirs.close()
            self._launchers[pid] = _Launcher(rank, ours, self._clock.now())
            return
        code = _CRASHED
        try:
            for heartbeat in (ours, *(launcher.heartbeat for launcher in self._launchers.values())):
                heartbeat.close()
            code = Node(self._context, rank, theirs).run()
        except BaseException:
            with self._context.execution.log(rank).open("a") as log:
                traceback.print_exc(file=log)
            traceback.print_exc()
        finally:
            os._exit(code)

    def _watch(self) -> None:
        readable = select.select([launcher.heartbeat for launcher in self._launchers.values()], [], [], 0.2)[0]
        now = self._clock.now()
        if now - self._polled_at > 0.5:
            self._polled_at = now
            self.notices.poll()
            gpus.keep(self._context.request, self._context.allocation.memory)
        for pid, launcher in self._launchers.items():
            if launcher.heartbeat in readable:
                launcher.heard = now
                if not launcher.heartbeat.recv(4096):
                    time.sleep(0.005)  # it is on its way out
            elif now - launcher.heard > self._context.request.silence * (1 + _LEEWAY):
                processes.send(pid, signal.SIGKILL)
            if self._got_term:
                processes.send(pid, signal.SIGTERM)
        for pid, status in self._reap():
            if pid in self._launchers:
                self._after_exit(self._launchers.pop(pid), os.WEXITSTATUS(status) if os.WIFEXITED(status) else _CRASHED)

    def _reap(self) -> list[tuple[int, int]]:
        ended = []
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                ended.append(child)
        return ended

    def _after_exit(self, launcher: _Launcher, code: int) -> None:
        context, rank = self._context, launcher.rank
        launcher.heartbeat.close()
        if code not in EXIT_CODES.values():
            processes.kill_all(context.tag_of(rank))
            self._deaths[rank] += 1
            if not (end := context.execution.ending(rank)):
                if self._deaths[rank] <= context.request.restarts + 1:
                    self._start(rank)
                    return
                cause = f"The launcher of {context.name_of(rank)} keeps dying. See {context.execution.log(rank)}."
                context.execution.add(end := Event("failed", rank, time.time(), text=cause))
            code = EXIT_CODES[end.kind]
        self._exit_code = self._exit_code or code


def _allocate(context: NodeContext, choose: Callable[[LaunchRequest], gpus.Allocation]) -> None:
    try:
        context.allocation = choose(context.request)
    except LaunchError as error:
        host = context.request.host
        context.refusal = str(error) if host in error.message else f"On {host}: {error}"
    except OSError as error:
        context.refusal = f"{context.request.host} cannot write {error.filename}: {error.strerror}."
    if context.allocation.gpus:
        environment.enter_image()


def in_background() -> None:
    """Its request, with the secrets, comes on standard input, and its two locks through a socket."""
    # The starter reaps its child, and is free to end. The run is no longer among its descendants.
    if os.fork():
        os._exit(0)
    os.setsid()
    processes.take_charge()
    tag, (descriptor, when, _), forker = os.urandom(16).hex(), sys.argv[-3:], None
    if when == "early":
        forker = torchrun.forker(sys.executable, agent.__file__, "/", {**os.environ, environment.TAG: tag})
    with socket.socket(fileno=int(descriptor)) as starter:
        locks = agent.receive(starter)[1]
    if not locks:
        processes.kill_all(tag)
        return
    given, (turn, alive) = json.load(sys.stdin), locks
    request, execution = from_json(LaunchRequest, given["request"]), Execution(Path(given["folder"]))
    execution.follow()
    context = NodeContext(request, execution, tag=tag, leaves_on_term=request.comes_back)
    context.forker, context.forker_is_early = forker, bool(forker)
    with suppress(OSError):
        context.python_folder = os.open(os.path.dirname(request.python), os.O_RDONLY)
    running = Supervisor(context)
    _allocate(context, gpus.claim)
    # The record is written here, so that none exists without a supervisor, whenever the starter is killed.
    prepare(context)
    os.close(turn)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nowhere, stream)
    running.run_to_exit(alive)


def from_saved() -> None:
    """The main process of a run's unit, at its first start too; or the launcher in a container that is back."""
    execution = Execution(Path(sys.argv[-1]))
    execution.follow()
    alive = execution.keep_alive()
    if not (saved := execution.read_saved()):
        sys.exit(comeback.OVER)
    request, more = saved
    comeback.restore(more.get("environment"))
    context = NodeContext(request, execution, leaves_on_term=True, login_variables=more.get("environment"))
    running = Supervisor(context)
    if execution.has_had_a_launcher():
        context.is_back, context.mounts, context.tag = True, more["mounts"], execution.read_record()[0].tag
        if (code := comeback.obstacle(execution, request, context.mounts, lambda: _claim_again(context))) is not None:
            alive.close()
            running.notices.finish()
            os._exit(code)
    else:
        _allocate(context, gpus.claim)
        prepare(context)
    running.run_to_exit(alive.fileno())


def _claim_again(context: NodeContext) -> str:
    """Return what to wait for, if anything."""
    if absent := not context.request.in_container and comeback.absent_gpus(context.request):
        return absent
    _allocate(context, gpus.claim)
    return context.refusal and f"its GPUs: {context.refusal.splitlines()[0].rstrip('.')}"


def in_foreground(request: LaunchRequest, folder: str | Path, *, on_term: str = "stop", restarts_for: str = "") -> int:
    """One node as a container's main process. Return 0 if it succeeded, 1 if it failed, 143 if it stopped or left.

    With `on_term="leave"`, SIGTERM gives all ranks their time to checkpoint and then counts as the loss of this node.
    Called again with the same folder, the node rejoins its group, or returns the same code if the run is over.
    `restarts_for` is the cause of a restart that no launcher has seen.
    This takes over the process's signals and, at the end, kills all of its descendants.
    """
    execution = Execution(Path(folder).absolute())
    request = validation.completed(request)
    if end := execution.ending(request.ranks[0]):
        return EXIT_CODES[end.kind]
    context = NodeContext(request, execution, echo=True, leaves_on_term=on_term == "leave")
    running = Supervisor(context)
    _allocate(context, gpus.as_given)
    execution.folder.mkdir(parents=True, exist_ok=True)
    with execution.keep_alive():
        prepare(context)
        if restarts_for:
            running.notices.tell("restarted", restarts_for, max(1, request.attempts_before))
        code = running.run()
    running.notices.finish()
    return code
