"""Nodes whose processes come in through their door: the ranks of DeepSpeed, MPI or Horovod, or a user's logins."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess

from . import causes, environment, launchers, processes, torchrun
from .door import Door, Visitor
from .output import Log, Stream
from .records import Json
from .setting import Setting
from .workers import Attempt, Workers


class Visited(Workers):
    def __init__(self, setting: Setting, rank: int, attempt: Attempt, log: Log, door: Door, count: int) -> None:
        super().__init__(setting, rank, attempt, log, count)
        self._door = door
        self._visitors: list[Visitor] = []
        self._helpers: dict[str, tuple[subprocess.Popen[bytes], Stream]] = {}
        self._hostfile = door.folder / "hostfile"
        self._hostfile.write_text(launchers.hostfile(attempt.peers))
        defaults = launchers.variables(attempt.peers, attempt.interface)
        self._env = {**defaults, **self._job_env, **self._node_env, "TRAINUP_HOSTFILE": str(self._hostfile)}
        self._env.update(self._restart_env)
        if door.ssh:
            programs = setting.execution.scratch / "bin"
            door.ssh.set_up_client(attempt.peers, programs, self._plan.in_container)
            self._env["PATH"] = f"{programs}{os.pathsep}{self._env['PATH']}"
            server = door.ssh.server(attempt.peers, rank, shlex.join(door.command("login")))
            self._start_helper("sshd", server)

    def _start_helper(self, name: str, words: list[str]) -> None:
        """It gets no secrets: some launchers pass their whole environment on in command lines."""
        stream = Stream(self._log)
        self._streams.append(stream)
        env = {key: value for key, value in self._env.items() if key not in self._plan.secret_env}
        helper = self._spawn(words, stream.writer, env, str(self._door.folder))
        if helper:
            self._helpers[name] = (helper, stream)

    def descriptors(self) -> list[int]:
        return [*super().descriptors(), self._door.listener.fileno(), *(v.socket.fileno() for v in self._visitors)]

    def _notice_events(self, now: float) -> None:
        self._visitors += self._door.arrivals()
        for visitor in list(self._visitors):
            for event in visitor.events():
                self._take(visitor, event)
            if visitor.has_left:
                self._part_with(visitor)
        for name, (helper, stream) in list(self._helpers.items()):
            if helper.poll() is not None:
                del self._helpers[name]
                stream.pump(everything=True)
                failure = self._fail(f"{name} on {self._node} {causes.ending(helper.returncode)}", stream)
                failure["weight"] = causes.SUSPECT

    def _take(self, visitor: Visitor, event: Json) -> None:
        visitor.answer({"cwd": self._plan.workdir, "env": self._env})

    def _part_with(self, visitor: Visitor) -> None:
        self._visitors.remove(visitor)
        visitor.socket.close()

    def kill(self) -> None:
        super().kill()
        for visitor in self._visitors:
            visitor.socket.close()


class Launched(Visited):
    """Node 0 runs the launcher, which starts enter.py for each rank. So each node still watches its own ranks."""

    def __init__(self, setting: Setting, rank: int, attempt: Attempt, log: Log, door: Door) -> None:
        super().__init__(setting, rank, attempt, log, door, setting.shares.procs)
        self._seats: dict[Visitor, int] = {}
        if rank == 0:
            launcher, hostfile = launchers.starter(self._plan, self._env["PATH"]), str(self._hostfile)
            if launcher != self._plan.launcher:
                log.say(f"There is no pdsh here, so {launcher} starts DeepSpeed's ranks.")
            words = launchers.command(launcher, attempt.peers, hostfile, attempt.port, attempt.interface)
            self._start_helper(words[0], [*words, *door.command("rank")])

    def _take(self, visitor: Visitor, event: Json) -> None:
        if "rank" in event:
            self._seat(visitor, event["rank"], event["worker"])
        elif "pid" in event:
            self._workers[self._seats[visitor]].pid = event["pid"]
        elif "code" in event:
            self._ended(self._workers[self._seats[visitor]], event["code"])
        else:
            super()._take(visitor, event)

    def _seat(self, visitor: Visitor, rank: int, local_rank: int) -> None:
        if local_rank >= len(self._workers) or local_rank in self._seats.values():
            self._fail(f"{self._plan.launcher} has started too many ranks on {self._node}")
            return
        self._seats[visitor] = local_rank
        worker = self._workers[local_rank]
        worker.name = f"Rank {rank} on {self._node}"
        env = {**self._env, **self._place(rank, local_rank, sum(peer["procs"] for peer in self._attempt.peers))}
        env.update(self._hooks(mark=not self._plan.command, address=self._store_address))
        words = launchers.rank_command(self._plan, local_rank)
        visitor.answer({"cwd": self._plan.workdir, "env": env, "words": words}, worker.stream.writer)

    def _part_with(self, visitor: Visitor) -> None:
        super()._part_with(visitor)
        worker = self._workers[self._seats[visitor]] if visitor in self._seats else None
        if worker and worker.code is None:
            worker.stream.pump()
            failure = self._fail(f"{worker.name} was given up by {self._plan.launcher}", worker.stream)
            failure["weight"] = max(failure["weight"], causes.SUSPECT)


class Held(Visited):
    """It stays until it is stopped, whatever becomes of the job's own program."""

    def __init__(self, setting: Setting, rank: int, attempt: Attempt, log: Log, door: Door) -> None:
        has_program = setting.plan.script or setting.plan.module or setting.plan.command
        super().__init__(setting, rank, attempt, log, door, 0)
        self._logins = f"{self._tag}login/"
        self._env.update({**self._torchrun_defaults(), environment.TAG: self._logins})
        self._env.update(self._hooks(address=self._store_address))
        self._program = torchrun.start(setting, rank, attempt, log) if has_program else None
        self._reported = 0
        self._is_terminated = False

    @property
    def have_started(self) -> bool:
        return self._door.ssh.is_listening if self._door.ssh else True

    @property
    def have_ended(self) -> bool:
        return False

    def descriptors(self) -> list[int]:
        return super().descriptors() + (self._program.descriptors() if self._program else [])

    def poll(self, now: float) -> None:
        super().poll(now)
        if self._program:
            self._program.poll(now)
            for failure in self._program.failures[self._reported :]:
                self._log.say(f"{failure['text'].splitlines()[0].rstrip(':.')}. The node is held open.")
            self._reported = len(self._program.failures)

    def terminate(self) -> bool:
        if not self._is_terminated:
            self._is_terminated = True
            for pid in processes.find(self._logins):
                processes.send(pid, signal.SIGTERM)
        is_busy = self._program is not None and self._program.terminate()
        return is_busy or bool(processes.find(self._logins))

    def kill(self) -> None:
        if self._program:
            self._program.kill()
        super().kill()


def start(setting: Setting, rank: int, attempt: Attempt, log: Log, door: Door) -> Workers:
    return (Held if setting.plan.hold else Launched)(setting, rank, attempt, log, door)
