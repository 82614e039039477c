"""Nodes whose processes start through the exec server: the ranks of DeepSpeed, MPI or Horovod, or a user's logins."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess

from ...protocol import Json
from ..context import NodeContext
from ..group import causes
from ..output.writer import Log, Stream
from ..workers import environment, processes
from ..workers.base import Attempt, Command, Worker, Workers
from ..workers.torchrun import Torchrun
from . import launchers
from .exec_server import ExecClient, ExecServer


class ExecWorkers(Workers):
    def __init__(
        self, context: NodeContext, rank: int, attempt: Attempt, log: Log, server: ExecServer, count: int
    ) -> None:
        super().__init__(context, rank, attempt, log, count)
        self._server = server
        self._clients: list[ExecClient] = []
        self._helpers: dict[str, tuple[subprocess.Popen[bytes], Stream]] = {}
        self._hostfile = server.folder / "hostfile"
        self._hostfile.write_text(launchers.hostfile(attempt.peers))
        defaults = launchers.variables(attempt.peers, attempt.interface)
        self._env = {**defaults, **self._job_env, **self._node_env, "TRAINUP_HOSTFILE": str(self._hostfile)}
        self._env.update(self._restart_env)
        if server.ssh:
            programs = context.execution.scratch / "bin"
            server.ssh.set_up_client(attempt.peers, programs, self._request.in_container)
            self._env["PATH"] = f"{programs}{os.pathsep}{self._env['PATH']}"
            sshd = server.ssh.server(attempt.peers, rank, shlex.join(server.command("login")))
            self._start_helper("sshd", sshd)

    def _start_helper(self, name: str, words: list[str]) -> None:
        """It gets no secrets: some launchers pass their whole environment on in command lines."""
        stream = Stream(self._log)
        self._streams.append(stream)
        env = {key: value for key, value in self._env.items() if key not in self._request.secret_env}
        helper = self._spawn(words, stream.writer, env, str(self._server.folder))
        if helper:
            self._helpers[name] = (helper, stream)

    def descriptors(self) -> list[int]:
        return [*super().descriptors(), self._server.listener.fileno(), *(v.socket.fileno() for v in self._clients)]

    def _notice_events(self, now: float) -> None:
        self._clients += self._server.arrivals()
        for client in list(self._clients):
            for event in client.events():
                self._take(client, event)
            if client.is_closed:
                self._disconnect(client)
        for name, (helper, stream) in list(self._helpers.items()):
            if helper.poll() is not None:
                del self._helpers[name]
                stream.pump(everything=True)
                failure = self._fail(f"{name} on {self._node} {causes.ending(helper.returncode)}", stream)
                failure["weight"] = causes.SUSPECT

    def _take(self, client: ExecClient, event: Json) -> None:
        client.answer({"cwd": self._request.cwd, "env": self._env})

    def _disconnect(self, client: ExecClient) -> None:
        self._clients.remove(client)
        client.socket.close()

    def kill(self) -> None:
        super().kill()
        for client in self._clients:
            client.socket.close()


class Launched(ExecWorkers):
    """Node 0 runs the launcher, which starts exec_client.py for each rank. So each node still watches its own ranks."""

    def __init__(self, context: NodeContext, rank: int, attempt: Attempt, log: Log, server: ExecServer) -> None:
        super().__init__(context, rank, attempt, log, server, context.allocation.procs)
        self._local_ranks: dict[ExecClient, int] = {}
        if rank == 0:
            launcher, hostfile = launchers.starter(self._request, self._env["PATH"]), str(self._hostfile)
            if launcher != self._request.launcher:
                log.say(f"There is no pdsh here, so {launcher} starts DeepSpeed's ranks.")
            words = launchers.command(launcher, attempt.peers, hostfile, attempt.port, attempt.interface)
            self._start_helper(words[0], [*words, *server.command("rank")])

    def _take(self, client: ExecClient, event: Json) -> None:
        if "rank" in event:
            self._assign(client, event["rank"], event["worker"])
        elif "pid" in event:
            self._workers[self._local_ranks[client]].pid = event["pid"]
        elif "code" in event:
            self._ended(self._workers[self._local_ranks[client]], event["code"])
        else:
            super()._take(client, event)

    def _assign(self, client: ExecClient, rank: int, local_rank: int) -> None:
        if local_rank >= len(self._workers) or local_rank in self._local_ranks.values():
            self._fail(f"{self._request.launcher} has started too many ranks on {self._node}")
            return
        self._local_ranks[client] = local_rank
        worker = self._workers[local_rank]
        worker.rank, worker.name = rank, f"Rank {rank} on {self._node}"
        env = {**self._env, **self._place(rank, local_rank, sum(peer["procs"] for peer in self._attempt.peers))}
        env.update(self._hooks(mark=not self._request.command, address=self._store_address))
        words = launchers.rank_command(self._request, local_rank)
        client.answer({"cwd": self._request.cwd, "env": env, "words": words}, worker.stream.writer)

    def _disconnect(self, client: ExecClient) -> None:
        super()._disconnect(client)
        worker = self._workers[self._local_ranks[client]] if client in self._local_ranks else None
        if worker and worker.code is None:
            worker.stream.pump()
            failure = self._fail(f"{worker.name} was given up by {self._request.launcher}", worker.stream)
            failure["weight"] = max(failure["weight"], causes.SUSPECT)


class Held(ExecWorkers):
    """It stays until it is stopped, whatever becomes of the job's own program."""

    def __init__(self, context: NodeContext, rank: int, attempt: Attempt, log: Log, server: ExecServer) -> None:
        super().__init__(context, rank, attempt, log, server, 0)
        self._logins = f"{self._tag}login/"
        self._env.update({**self._torchrun_defaults(), environment.TAG: self._logins})
        self._env.update(self._hooks(address=self._store_address, gpus=0))  # a login may be there to find the fault
        request, program = self._request, Command if self._request.command else Torchrun
        has_program = request.script or request.module or request.command
        self._program = program(context, rank, attempt, log) if has_program else None
        self._reported = 0
        self._is_terminated = False

    @property
    def have_started(self) -> bool:
        return self._server.ssh.is_listening if self._server.ssh else True

    @property
    def have_ended(self) -> bool:
        return False

    @property
    def workers(self) -> list[Worker]:
        return self._program.workers if self._program else []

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
