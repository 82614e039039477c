"""A node's torchrun, seen from its launcher. agent.py is the other end."""

from __future__ import annotations

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress

from ...protocol import Json
from ..context import NodeContext
from ..group import network
from ..output.writer import Log, Stream
from . import agent, environment, gpus
from .base import Attempt, Workers

# torchrun is never told of a worker's end, and so has nothing to look for.
_LOOKS_EVERY = 3600


def forker(python: str, program: str, cwd: str, variables: dict[str, str]) -> socket.socket | None:
    """Importing torch is most of an agent's start, so the agents of all attempts are forks of one process."""
    if sys.platform != "linux":  # macOS's own libraries do not survive a fork
        return None
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs, suppress(OSError):  # the nodes then start agents of their own, and report what is wrong
        subprocess.Popen(
            [python, program, "fork", str(theirs.fileno())],
            cwd=cwd,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
        )
    return ours


def start_forker(context: NodeContext) -> None:
    request = context.request
    if request.uses_torchrun and context.forks and not context.forker:
        variables = environment.of_job(request, context.tag)
        context.forker = forker(request.python, str(context.agent_file), request.cwd, variables)


class Torchrun(Workers):
    def __init__(self, context: NodeContext, rank: int, attempt: Attempt, log: Log) -> None:
        super().__init__(context, rank, attempt, log, context.allocation.procs)
        self._own_output = Stream(log)
        self._streams.insert(0, self._own_output)
        self._scratch = context.execution.scratch / f"node-{rank}"
        self._agent = 0
        self._heard = 0.0
        self._is_gone = False
        start_forker(context)
        self._connect()

    def _instruction(self) -> Json:
        options = {**self._rendezvous(), "rdzv_backend": "static", "log_dir": self._scratch}
        options["monitor_interval"] = _LOOKS_EVERY
        if ":" in self._attempt.address:
            options["master_addr"] = f"[{self._attempt.address}]"
        entry = self._request.module or str(self._request.script)
        return {
            "options": [f"--{name}={value}" for name, value in options.items()] + ["-m"] * bool(self._request.module),
            "words": [f"./{entry}" if entry.startswith("-") else entry, *self._request.args],
            "workers": len(self._workers),
            "passLocalRank": self._request.launcher == "torch-launch",
            "env": {**(self._job_env if self._context.forker_is_early else {}), **self._node_env},
            "workerEnv": {**self._restart_env, **self._hooks(mark=True)},
            "hooks": str(self._context.hooks_file),
            "store": [self._attempt.address, self._attempt.port],
            "hasStore": bool(self._store_address),
        }

    def _connect(self) -> None:
        self._control, theirs = socket.socketpair()
        self._control.setblocking(False)
        self._unsent, self._unread = json.dumps(self._instruction()).encode() + b"\n", b""
        passed = [theirs.fileno(), *(stream.writer for stream in self._streams), *gpus.claims()]
        with theirs, ExitStack() as closing:
            if self._store_address:  # importing torch takes seconds, in which the port must stay free
                passed.append(closing.enter_context(network.hold(self._store_address, self._attempt.port)).fileno())
            if self._context.forker:
                agent.send(self._context.forker, os.fsencode(self._request.cwd), passed)
            else:
                words = [self._request.python, str(self._context.agent_file), "node", *map(str, passed)]
                env = {**self._job_env, **self._node_env}
                self._spawn(words, self._own_output.writer, env, self._request.cwd, passed)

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
            if self.have_started and not self.failures and now - self._heard > self._request.silence:
                self._fail(f"torchrun on {self._node} has been silent for {self._request.silence:g} s")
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
            worker.pid, worker.rank, worker.name = event["pid"], event["rank"], f"Rank {event['rank']} on {self._node}"
        elif "code" in event:
            self._ended(self._workers[event["worker"]], event["code"])

    def _lose_agent(self) -> None:
        if self._context.forker and not self._agent:
            # An agent of our own either works or says what is wrong.
            self._context.forker, self._context.forks = None, False
            self._control.close()
            self._connect()
            return
        self._is_gone = True
        self._own_output.pump(everything=True)
        if "ModuleNotFoundError: No module named 'torch'" in self._own_output.last_words():
            self._fail(f"{self._node} has no torch in {self._request.python}. Install it there")
        elif not self.have_ended:
            self._fail(f"torchrun on {self._node} died", self._own_output)

    def kill(self) -> None:
        super().kill()
        self._control.close()
        shutil.rmtree(self._scratch, ignore_errors=True)
