"""The processes of one node in one attempt, whoever starts them."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from typing import Sequence

from ...protocol import Json
from ..context import NodeContext
from ..group import causes, hopeless
from ..output.writer import Log, Stream
from . import environment, gpus, hooks, processes

# For this long, a traceback is taken for the reason of what follows.
_RECENT = 10


@dataclass(frozen=True)
class Attempt:
    number: int
    address: str
    port: int
    interface: str | None
    env: dict[str, str]  # the user's own values come before these
    peers: list[Json]  # by node rank, for nodes that have an exec server


@dataclass
class Worker:
    stream: Stream
    name: str = ""
    rank: int | None = None  # a command may start any number
    pid: int = 0
    code: int | None = None
    moved_at: float = 0.0
    is_blamed: bool = False
    is_terminated: bool = False


class Workers(ABC):
    def __init__(self, context: NodeContext, rank: int, attempt: Attempt, log: Log, count: int) -> None:
        self.failures: list[Json] = []
        self._context, self._request, self._rank = context, context.request, rank
        self._attempt, self._log = attempt, log
        self._node, self._tag = context.name_of(rank), context.tag_of(rank)
        self._workers = [Worker(Stream(log)) for _ in range(count)]
        self._streams = [worker.stream for worker in self._workers]
        self._children: list[subprocess.Popen[bytes]] = []
        self._job_env = environment.of_job(self._request, self._tag)
        self._node_env = {name: value for name, value in attempt.env.items() if name not in self._job_env}
        self._node_env[environment.TAG] = self._tag
        self._node_env.update(context.allocation.variables(rank))
        self._store_address = attempt.address if rank == 0 else None
        self._restart_env = {
            "TORCHELASTIC_RESTART_COUNT": str(attempt.number - 1),
            "TORCHELASTIC_MAX_RESTARTS": str(self._request.restarts),
        }

    @property
    def workers(self) -> list[Worker]:
        return self._workers

    @property
    def have_started(self) -> bool:
        return all(worker.pid for worker in self._workers)

    @property
    def have_ended(self) -> bool:
        return all(worker.code is not None for worker in self._workers)

    @property
    def succeeded(self) -> list[str]:
        return [worker.name for worker in self._workers if worker.code == 0]

    def descriptors(self) -> list[int]:
        return [stream.reader for stream in self._streams]

    def terminate(self) -> bool:
        """Send SIGTERM to each worker that has not had it. Return whether any still runs."""
        for worker in self._living():
            if not worker.is_terminated:
                worker.is_terminated = True
                self._send_term(worker.pid)
        return any(processes.exists(worker.pid) for worker in self._living())

    def _send_term(self, pid: int) -> None:
        """Not to its group: a DataLoader whose processes die raises in the middle of the checkpoint."""
        processes.send(pid, signal.SIGTERM)

    @abstractmethod
    def _notice_events(self, now: float) -> None: ...

    def _roots(self) -> list[int]:
        own = [child.pid for child in self._children if child.poll() is None]
        return own + [worker.pid for worker in self._living()]

    def _living(self) -> list[Worker]:
        return [worker for worker in self._workers if worker.pid and worker.code is None]

    def _rendezvous(self) -> dict[str, object]:
        return {
            "nnodes": self._request.nodes,
            "nproc_per_node": self._context.allocation.procs,
            "node_rank": self._rank,
            "master_addr": self._attempt.address,
            "master_port": self._attempt.port,
            "max_restarts": 0,
            "monitor_interval": 0.1,
        }

    def _torchrun_defaults(self) -> dict[str, str]:
        """For a torchrun of the user's own. Versions without a shutdown timeout allow their workers 30 s."""
        options = {**self._rendezvous(), "shutdown_timeout": int(self._request.stop_grace) + 1}
        return {f"PET_{name.upper()}": str(value) for name, value in options.items()}

    def _place(self, rank: int, local_rank: int, world_size: int) -> dict[str, str]:
        """What torchrun would tell a rank."""
        place = {
            "RANK": rank,
            "LOCAL_RANK": local_rank,
            "GROUP_RANK": self._rank,
            "WORLD_SIZE": world_size,
            "LOCAL_WORLD_SIZE": len(self._workers),
            "MASTER_ADDR": self._attempt.address,
            "MASTER_PORT": self._attempt.port,
        }
        return {name: str(value) for name, value in place.items()}

    def _hooks(self, **wanted: object) -> dict[str, str]:
        """The variables that make a Python run hooks.py first."""
        path = [str(self._context.hooks_file.parent), self._job_env.get("PYTHONPATH")]
        wanted = {"gpus": self._context.allocation.gpus, "stacks": str(self._context.execution.stacks), **wanted}
        tops = [self._request.cwd, *filter(None, [self._request.source])]
        wanted["files"] = [str(self._context.execution.file_notes), tops, list(self._request.links)]
        return {"PYTHONPATH": os.pathsep.join(filter(None, path)), hooks.WANTED: json.dumps(wanted)}

    def _spawn(
        self, words: list[str], output: int, env: dict[str, str], cwd: str, keep: Sequence[int] = ()
    ) -> subprocess.Popen[bytes] | None:
        try:
            child = subprocess.Popen(
                words,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[*keep, *gpus.claims()],
                start_new_session=True,
            )
        except OSError as error:
            failure = self._fail(f"{self._node} cannot start {error.filename or words[0]}: {error.strerror}")
            failure["cannotHeal"] = isinstance(error, (FileNotFoundError, PermissionError))
            return None
        self._children.append(child)
        return child

    def _fail(self, headline: str, stream: Stream | None = None, code: int | None = None) -> Json:
        age = time.monotonic() - stream.traceback_at if stream else 0
        headline = self._log.masker.mask_text(headline)
        lines = stream.last_words() if stream else []
        failure = causes.failure(headline, lines, age if age < _RECENT else 0, code)
        failure.update(hopeless.signs(causes.last_traceback(lines) if age < _RECENT else [], lines, code))
        why = causes.missing_file(failure["text"], self._request.left_out, self._request.cwd)
        failure["text"] = why + failure["text"]
        self.failures.append(failure)
        return failure

    def _ended(self, worker: Worker, code: int) -> None:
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
            if not worker.moved_at or processes.state(worker.pid) != "T":
                worker.moved_at = now
            if worker.is_blamed:
                continue
            if now - worker.moved_at > self._request.silence:
                worker.is_blamed = True
                self._fail(f"{worker.name} has been suspended for {self._request.silence:g} s")
            elif not self._request.command and worker.stream.has_crashed():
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
        for child in self._children:
            child.poll()
        for stream in self._streams:
            stream.close()


def _interpreter(program: str, workdir: str) -> list[str]:
    """For a script of the job's on a share that shows no file as executable."""
    path = os.path.join(workdir, program)
    if "/" in program and not os.access(path, os.X_OK):
        with suppress(OSError), open(path, "rb") as script:
            if script.read(2) == b"#!":
                return os.fsdecode(script.readline(256)).strip().split(None, 1)
    return []


class Command(Workers):
    def __init__(self, context: NodeContext, rank: int, attempt: Attempt, log: Log) -> None:
        super().__init__(context, rank, attempt, log, 1)
        worker = self._workers[0]
        worker.name = f"The command on {self._node}"
        env = {**self._job_env, **self._node_env, **self._torchrun_defaults(), **self._restart_env}
        # Node 0 may well run a step of its own first.
        needs_group = rank != 0 and self._request.checks != "off" and not self._request.hold
        env.update(self._hooks(address=self._store_address, nodes=self._request.nodes if needs_group else 0))
        if self._request.nodes > 1:
            # So that a script which the command starts with no launcher does not train alone on each node.
            place = self._place(rank, 0, self._request.nodes)
            env.update({name: place[name] for name in place if context.allocation.procs == 1 or "LOCAL" not in name})
        env.setdefault("PYTHONUNBUFFERED", "1")  # or output would wait in a buffer, and die with it
        words = [*self._request.command, *self._request.args]
        words[:0] = _interpreter(words[0], self._request.cwd)
        child = self._spawn(words, worker.stream.writer, env, self._request.cwd)
        worker.pid = child.pid if child else 0

    def _notice_events(self, now: float) -> None:
        worker = self._workers[0]
        code = self._children[0].poll() if self._children and worker.code is None else None
        if code is not None:
            worker.stream.pump()
        if worker.stream.is_in_own_group and not worker.is_blamed:
            worker.is_blamed = True
            self._fail(f"{worker.name} has formed a group of its own, without the other nodes")
        if code is not None:
            self._ended(worker, code)

    def _send_term(self, pid: int) -> None:
        """A shell dies at once and passes nothing on. So its whole group gets the signal, and the time."""
        processes.send(-pid, signal.SIGTERM)

    def terminate(self) -> bool:
        super().terminate()
        return self._workers[0].is_terminated and bool(processes.find(self._tag, self._roots()))
