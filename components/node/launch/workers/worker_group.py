"""A node's workers from attempt to attempt: their start, their time to checkpoint, and their end."""

from __future__ import annotations

import time

from ...protocol import Json
from ..context import NodeContext
from ..group import hopeless, network
from ..output.writer import Log, Stream
from ..remote.exec_server import ExecServer
from ..remote.exec_workers import Held, Launched
from . import environment, nccl
from .base import Attempt, Command, Worker, Workers
from .readiness import Readiness
from .torchrun import Torchrun


class WorkerGroup:
    def __init__(self, context: NodeContext, rank: int, log: Log, server: ExecServer | None) -> None:
        self.failures: list[Json] = []  # of the latest attempt, also once that is over
        self.last_output: list[str] = []  # of the latest attempt that is over
        self.readiness = Readiness(context)
        self._context, self._request, self._rank, self._log, self._server = context, context.request, rank, log, server
        self._workers: Workers | None = None
        self._kill_at: float | None = None
        self._is_busy = False

    @property
    def is_idle(self) -> bool:
        return self._workers is None

    @property
    def is_stopping(self) -> bool:
        return self._kill_at is not None

    @property
    def phase(self) -> str:
        if not self._workers:
            return "idle"
        if self.is_stopping:
            return "running" if self._is_busy else "finished"
        if self._workers.have_ended:
            return "finished"
        return "running" if self._workers.have_started else "starting"

    @property
    def succeeded(self) -> list[str]:
        return self._workers.succeeded if self._workers and not self.is_stopping else []

    @property
    def workers(self) -> list[Worker]:
        return self._workers.workers if self._workers else []

    def descriptors(self) -> list[int]:
        return self._workers.descriptors() if self._workers else []

    def streams(self) -> dict[int, Stream]:
        return {each.stream.reader: each.stream for each in self.workers}

    def start(self, instruction: Json, own_address: str, leader_address: str) -> None:
        known = network.interfaces()
        interface = known.get(own_address.partition("%")[0])
        self._log.say(
            f"Node {self._rank} of {self._request.nodes} on {self._request.host}, attempt {instruction['attempt']}: "
            f"meeting at {leader_address} port {instruction['port']} through {interface or own_address}"
        )
        variables = {"GLOO_SOCKET_IFNAME": interface} if interface else {}
        env = environment.of_job(self._request, "")
        settings = nccl.settings(env)
        if interface and nccl.INTERFACE not in settings:
            may_choose = instruction["sharesInfiniband"] and not self._request.is_alone
            variables[nccl.INTERFACE] = "ib" if may_choose else nccl.exactly(interface, known.values())
        if self._context.allocation.gpus and not self._request.is_alone:
            self._log.say(nccl.forecast({**variables, **settings}))
        number, port, peers = instruction["attempt"], instruction["port"], instruction["peers"]
        if self._context.allocation.gpus:
            dumps = f"nccl-attempt-{self._request.attempts_before + number}-rank-"
            dumps_and_pipes = self._context.execution.logs / dumps, self._context.nccl_pipes(self._rank)
            variables.update(nccl.flight_recorder(env, *dumps_and_pipes))
        attempt = Attempt(number, leader_address, port, interface, variables, peers)
        about = self._context, self._rank, attempt, self._log
        if self._server:
            self._workers = (Held if self._request.hold else Launched)(*about, self._server)
        else:
            # A job's own command takes torchrun's place.
            self._workers = (Command if self._request.command else Torchrun)(*about)
        self.failures = self._workers.failures

    def poll(self, now: float) -> None:
        if self._workers:
            self._workers.poll(now)

    def begin_grace(self) -> None:
        self._kill_at, self._is_busy = time.monotonic() + self._request.stop_grace, True
        self._log.say(f"Stopping: SIGTERM now, SIGKILL in {self._request.stop_grace:g} s")

    def terminate(self) -> None:
        """Called at each step of the grace, since a worker may start late."""
        if self._workers and self._kill_at is not None:
            self._is_busy = self._workers.terminate() and time.monotonic() < self._kill_at

    def kill(self) -> None:
        if self._workers:
            self._workers.kill()
            self.last_output = [line for each in self.workers for line in hopeless.own_output(each.stream.last_words())]
            self.readiness.expire()
        self._workers = self._kill_at = None
