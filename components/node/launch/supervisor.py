"""The process that outlives a machine's nodes: it replaces a launcher that dies, and leaves nothing behind."""

from __future__ import annotations

import inspect
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass

from . import agent, enter, environment, hooks, processes, records
from .clock import AwakeClock
from .errors import DamagedError
from .node import EXIT_CODES, Node
from .plan import Plan
from .records import Json
from .setting import Setting

_CRASHED = 70
# A launcher may be busy for this long with processes that do not die.
_LEEWAY = 0.7


@dataclass
class _Launcher:
    rank: int
    pulse: socket.socket
    heard: float


def make_folders(plan: Plan) -> None:
    for folder in (plan.output, plan.workdir):
        os.makedirs(folder, exist_ok=True)


def prepare(setting: Setting) -> None:
    """The programs that run alone become files of the run, so that an upgrade of trainup cannot change them."""
    for folder in (setting.execution.logs, setting.execution.nodes, setting.hooks_file.parent):
        folder.mkdir(parents=True, exist_ok=True)
    setting.agent_file.write_text(inspect.getsource(agent), encoding="utf-8")
    setting.hooks_file.write_text(inspect.getsource(hooks), encoding="utf-8")
    if setting.plan.has_door:
        setting.enter_file.write_text(inspect.getsource(enter), encoding="utf-8")


def record_of(setting: Setting, request: Json) -> Json:
    plan = setting.plan
    return {
        **{key: request.get(key) for key in ("execution", "release", "provenance", "notes", "carried")},
        "job": plan.job,
        "runId": plan.run_id,
        "host": plan.host,
        "nodes": plan.nodes,
        "ranks": plan.ranks,
        "worldSize": plan.nodes * setting.shares.procs,
        "port": plan.port,
        "output": plan.output,
        "cwd": plan.workdir,
        # These tell a work folder that was moved from one that was copied.
        "root": str(setting.execution.root),
        "inode": setting.execution.lock.stat().st_ino,
        "stopGrace": plan.stop_grace,
        "tag": setting.tag,
        "door": str(plan.door) if plan.has_door else None,
        "refusal": setting.refusal,
        "createdAt": time.time(),
    }


class Supervisor:
    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        self._clock = AwakeClock()
        self._launchers: dict[int, _Launcher] = {}
        self._deaths = dict.fromkeys(setting.plan.ranks, 0)
        self._got_term = False
        self._exit_code = 0
        self._forker: subprocess.Popen[bytes] | None = None
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._pass_on_term)
        # What our starter ignored or blocked, the workers would too.
        for number in (signal.SIGHUP, signal.SIGQUIT, signal.SIGCHLD):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])

    def _pass_on_term(self, *_: object) -> None:
        self._got_term = True

    def run(self) -> int:
        processes.adopt_orphans()
        try:
            self._start_forker()
            for rank in self._setting.plan.ranks:
                self._start(rank)
            while self._launchers:
                self._watch()
        finally:
            processes.kill_all(self._setting.tag, [os.getpid()])
            self._reap()
            for folder in (self._setting.execution.scratch, self._setting.plan.door):
                shutil.rmtree(folder, ignore_errors=True)
        return self._exit_code

    def _start_forker(self) -> None:
        """Only on Linux: macOS's own libraries do not survive a fork."""
        setting, plan = self._setting, self._setting.plan
        if sys.platform != "linux" or len(plan.ranks) == 1 or plan.command or setting.refusal:
            return
        setting.forker, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, suppress(OSError):  # the nodes then start agents of their own, and report what is wrong
            self._forker = subprocess.Popen(
                [plan.python, str(setting.agent_file), "fork", str(theirs.fileno())],
                cwd=plan.workdir,
                env=environment.of_job(plan, setting.tag),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )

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
            for pulse in (ours, *(launcher.pulse for launcher in self._launchers.values())):
                pulse.close()
            code = Node(self._setting, rank, theirs).run()
        except BaseException:
            with self._setting.execution.log(rank).open("a") as log:
                traceback.print_exc(file=log)
            traceback.print_exc()
        finally:
            os._exit(code)

    def _watch(self) -> None:
        readable = select.select([launcher.pulse for launcher in self._launchers.values()], [], [], 0.2)[0]
        now = self._clock.now()
        for pid, launcher in self._launchers.items():
            if launcher.pulse in readable:
                launcher.heard = now
                if not launcher.pulse.recv(4096):
                    time.sleep(0.005)  # it is on its way out
            elif now - launcher.heard > self._setting.plan.silence * (1 + _LEEWAY):
                processes.send(pid, signal.SIGKILL)
            if self._got_term:
                processes.send(pid, signal.SIGTERM)
        for pid, status in self._reap():
            if pid in self._launchers:
                self._bury(self._launchers.pop(pid), os.WEXITSTATUS(status) if os.WIFEXITED(status) else _CRASHED)

    def _reap(self) -> list[tuple[int, int]]:
        ended = []
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                ended.append(child)
        return ended

    def _bury(self, launcher: _Launcher, code: int) -> None:
        setting, rank = self._setting, launcher.rank
        launcher.pulse.close()
        if code not in EXIT_CODES.values():
            processes.kill_all(setting.tag_of(rank))
            self._deaths[rank] += 1
            state: Json = {}
            with suppress(DamagedError):
                state = records.read(setting.execution.node(rank))
            if state.get("state") not in records.ENDED:
                if self._deaths[rank] <= setting.plan.restarts + 1:
                    self._start(rank)
                    return
                cause = f"The launcher of {setting.name_of(rank)} keeps dying. See {setting.execution.log(rank)}."
                state.update(state="failed", cause=cause, endedAt=time.time())
                records.write(setting.execution.node(rank), state)
            code = EXIT_CODES[state["state"]]
        self._exit_code = self._exit_code or code
