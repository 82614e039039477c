"""The processes of one node in one attempt: a torchrun with its ranks, or the job's own command."""

from __future__ import annotations

import array
import json
import os
import shutil
import signal
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field

from . import causes, environment, processes
from .output import Log, Stream
from .records import Json
from .setting import Setting

# For this long, a traceback is taken for the reason of what follows.
_RECENT = 10


@dataclass(frozen=True)
class Attempt:
    number: int
    address: str
    port: int
    env: dict[str, str] = field(default_factory=dict)  # the user's own values come before these


@dataclass
class _Worker:
    stream: Stream
    name: str = ""
    pid: int = 0
    code: int | None = None
    moved_at: float = 0.0
    is_blamed: bool = False
    is_terminated: bool = False


class Workers(ABC):
    def __init__(self, setting: Setting, rank: int, attempt: Attempt, log: Log, count: int) -> None:
        self.failures: list[Json] = []
        self._setting, self._plan, self._rank, self._attempt, self._log = setting, setting.plan, rank, attempt, log
        self._node, self._tag = setting.name_of(rank), setting.tag_of(rank)
        self._workers = [_Worker(Stream(log)) for _ in range(count)]
        self._streams = [worker.stream for worker in self._workers]
        self._child: subprocess.Popen[bytes] | None = None
        self._job_env = environment.of_job(self._plan, self._tag)
        self._node_env = {name: value for name, value in attempt.env.items() if name not in self._job_env}
        self._node_env[environment.TAG] = self._tag
        if setting.shares.devices is not None:
            self._node_env["CUDA_VISIBLE_DEVICES"] = ",".join(setting.shares.devices[rank])
        self._restart_env = {
            "TORCHELASTIC_RESTART_COUNT": str(attempt.number - 1),
            "TORCHELASTIC_MAX_RESTARTS": str(self._plan.restarts),
        }

    @property
    def have_started(self) -> bool:
        return all(worker.pid for worker in self._workers)

    @property
    def have_ended(self) -> bool:
        return all(worker.code is not None for worker in self._workers)

    def descriptors(self) -> list[int]:
        return [stream.reader for stream in self._streams if stream.is_open]

    @abstractmethod
    def terminate(self) -> bool:
        """Send SIGTERM to each worker that has not had it. Return whether any still runs."""

    @abstractmethod
    def _notice_events(self, now: float) -> None: ...

    def _roots(self) -> list[int]:
        own = [self._child.pid] if self._child and self._child.poll() is None else []
        return own + [worker.pid for worker in self._living()]

    def _living(self) -> list[_Worker]:
        return [worker for worker in self._workers if worker.pid and worker.code is None]

    def _rendezvous(self) -> dict[str, object]:
        return {
            "nnodes": self._plan.nodes,
            "nproc_per_node": self._setting.shares.procs,
            "node_rank": self._rank,
            "master_addr": self._attempt.address,
            "master_port": self._attempt.port,
            "max_restarts": 0,
            "monitor_interval": 0.1,
        }

    def _spawn(self, words: list[str], output: int, env: dict[str, str], keep: list[int]) -> None:
        try:
            self._child = subprocess.Popen(
                words,
                cwd=self._plan.workdir,
                env={**self._job_env, **self._node_env, **env},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=keep,
                start_new_session=True,
            )
        except OSError as error:
            self._fail(f"{self._node} cannot start {error.filename or words[0]}: {error.strerror}")

    def _fail(self, headline: str, stream: Stream | None = None, code: int | None = None) -> Json:
        age = time.monotonic() - stream.traceback_at if stream else 0
        headline = self._log.masker.mask_text(headline)
        failure = causes.failure(headline, stream.last_words() if stream else [], age if age < _RECENT else 0, code)
        self.failures.append(failure)
        return failure

    def _ended(self, worker: _Worker, code: int) -> None:
        worker.code = code
        worker.stream.pump(everything=True)
        if code and not worker.is_blamed:
            worker.is_blamed = True
            self._fail(f"{worker.name} {causes.ending(code)}", worker.stream, code)

    def poll(self, now: float) -> None:
        for stream in self._streams:
            stream.pump()
        self._notice_events(now)
        for worker in self._living():
            if not worker.moved_at or not processes.is_suspended(worker.pid):
                worker.moved_at = now
            if worker.is_blamed:
                continue
            if now - worker.moved_at > self._plan.silence:
                worker.is_blamed = True
                self._fail(f"{worker.name} has been suspended for {self._plan.silence:g} s")
            elif not self._plan.command and worker.stream.has_crashed():
                worker.is_blamed = True
                self._fail(f"{worker.name} raised an exception", worker.stream)

    def kill(self) -> None:
        for worker in self._living():
            worker.stream.pump()
            if not worker.is_blamed and time.monotonic() - worker.stream.traceback_at < _RECENT:
                failure = self._fail(f"{worker.name} raised an exception", worker.stream)
                if not worker.stream.is_uncaught:
                    failure["weight"] = max(failure["weight"], causes.SUSPECT)
        survivors = processes.kill_all(self._tag, self._roots())
        if survivors:
            self._log.say(f"These processes outlast SIGKILL: {sorted(survivors)}. A driver or a file server hangs.")
        if self._child:
            self._child.poll()
        for stream in self._streams:
            stream.close()


class Command(Workers):
    def __init__(self, setting: Setting, rank: int, attempt: Attempt, log: Log) -> None:
        super().__init__(setting, rank, attempt, log, 1)
        worker = self._workers[0]
        worker.name = f"The command on {self._node}"
        env = {f"PET_{name.upper()}": str(value) for name, value in self._rendezvous().items()}
        # For the command's own torchrun. Versions without this option allow their workers 30 s.
        env["PET_SHUTDOWN_TIMEOUT"] = str(int(self._plan.stop_grace) + 1)
        words = [*(self._plan.command or []), *self._plan.args]
        self._spawn(words, worker.stream.writer, {**env, **self._restart_env}, [])
        os.close(worker.stream.writer)
        worker.pid = self._child.pid if self._child else 0

    def _notice_events(self, now: float) -> None:
        if self._child and self._workers[0].code is None and self._child.poll() is not None:
            self._ended(self._workers[0], self._child.returncode)

    def terminate(self) -> bool:
        """A shell dies at once and passes nothing on. So its whole group gets the signal, and the time."""
        for worker in self._living():
            if not worker.is_terminated:
                worker.is_terminated = True
                processes.send(-worker.pid, signal.SIGTERM)
        return self._workers[0].is_terminated and bool(processes.find(self._tag, self._roots()))


class Torchrun(Workers):
    def __init__(self, setting: Setting, rank: int, attempt: Attempt, log: Log) -> None:
        super().__init__(setting, rank, attempt, log, setting.shares.procs)
        self._own_output = Stream(log)
        self._streams.insert(0, self._own_output)
        self._scratch = setting.execution.scratch / f"node-{rank}"
        self._agent = 0
        self._heard = 0.0
        self._is_gone = False
        self._connect()

    def _order(self) -> Json:
        options = {**self._rendezvous(), "rdzv_backend": "static", "log_dir": self._scratch}
        if ":" in self._attempt.address:
            options["master_addr"] = f"[{self._attempt.address}]"
        entry = self._plan.module or str(self._plan.script)
        return {
            "options": [f"--{name}={value}" for name, value in options.items()] + ["-m"] * bool(self._plan.module),
            "words": [f"./{entry}" if entry.startswith("-") else entry, *self._plan.args],
            "passLocalRank": self._plan.launcher == "torch-launch",
            "env": self._node_env,
            "workerEnv": self._restart_env,
        }

    def _connect(self) -> None:
        self._control, theirs = socket.socketpair()
        self._control.setblocking(False)
        self._unsent, self._unread = json.dumps(self._order()).encode() + b"\n", b""
        passed = [theirs.fileno(), *(stream.writer for stream in self._streams)]
        with theirs:
            if self._setting.forker:
                with suppress(OSError):
                    rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", passed))
                    self._setting.forker.sendmsg([b"."], [rights])
            else:
                words = [self._plan.python, str(self._setting.agent_file), "node", *map(str, passed)]
                self._spawn(words, self._own_output.writer, {}, passed)

    def descriptors(self) -> list[int]:
        return super().descriptors() + ([] if self._is_gone else [self._control.fileno()])

    def _roots(self) -> list[int]:
        return super()._roots() + ([self._agent] if self._agent and not self._is_gone else [])

    def _notice_events(self, now: float) -> None:
        if self._is_gone:
            return
        with suppress(OSError):
            self._unsent = self._unsent[self._control.send(self._unsent) :] if self._unsent else b""
        try:
            data = self._control.recv(1 << 16)
        except BlockingIOError:
            # Until its workers have started, torchrun may wait for its peers without letting its heartbeat run.
            if self.have_started and not self.failures and now - self._heard > self._plan.silence:
                self._fail(f"torchrun on {self._node} has been silent for {self._plan.silence:g} s")
            return
        except OSError:
            data = b""
        self._heard = now
        *lines, self._unread = (self._unread + data).split(b"\n")
        for event in map(json.loads, lines):
            self._take(event)
        if not data:
            self._lose_agent()

    def _take(self, event: Json) -> None:
        if "agent" in event:
            self._agent = event["agent"]
        elif "pid" in event:
            worker = self._workers[event["worker"]]
            worker.pid, worker.name = event["pid"], f"Rank {event['rank']} on {self._node}"
        elif "code" in event:
            self._ended(self._workers[event["worker"]], event["code"])

    def _lose_agent(self) -> None:
        if self._setting.forker and not self._agent:
            # An agent of our own either works or says what is wrong.
            self._setting.forker = None
            self._control.close()
            self._connect()
            return
        self._is_gone = True
        self._own_output.pump(everything=True)
        if "ModuleNotFoundError: No module named 'torch'" in self._own_output.last_words():
            self._fail(f"{self._node} has no torch in {self._plan.python}. Install it there")
        elif not self.have_ended:
            self._fail(f"torchrun on {self._node} died", self._own_output)

    def terminate(self) -> bool:
        """Not to their groups: a DataLoader whose processes die raises in the middle of the checkpoint."""
        for worker in self._living():
            if not worker.is_terminated:
                worker.is_terminated = True
                processes.send(worker.pid, signal.SIGTERM)
        return bool(processes.find(self._tag) if self._is_gone else self._living())

    def kill(self) -> None:
        super().kill()
        self._control.close()
        for stream in self._streams:
            os.close(stream.writer)
        shutil.rmtree(self._scratch, ignore_errors=True)


def start(setting: Setting, rank: int, attempt: Attempt, log: Log) -> Workers:
    return (Command if setting.plan.command else Torchrun)(setting, rank, attempt, log)
