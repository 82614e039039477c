"""`trainup tensorboard`. TensorBoard reads a folder here, which follows the runs' event files and printed metrics."""

import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from .. import folders
from ..node.system import without_pulumi
from ..results.series import Reader
from ..runs.status import RunStatus
from ..spec.problems import Refusal, refusal
from ..targets.backend import Backend
from .stacks import Observed

_HOST = "127.0.0.1"
_EVERY = 5


class _Follower:
    def __init__(self, backend: Backend, status: RunStatus, top: Path) -> None:
        self._folder = top / status.name
        self._reader = Reader(backend, status, self._append)
        self._written: dict[str, int] = {}
        self._is_done = False

    def update(self, status: RunStatus) -> None:
        if self._is_done:
            return
        self._reader.status = status
        self._reader.update()
        self._is_done = status.ended
        self._folder.mkdir(exist_ok=True)
        with (self._folder / "events.out.tfevents.0.trainup").open("ab") as file:
            writer = RecordWriter(file)
            for name, series in self._reader.series().items():
                for step, value in series.points[self._written.get(name, 0) :]:
                    scalar = Summary(value=[Summary.Value(tag=name, simple_value=value)])
                    writer.write(Event(wall_time=time.time(), step=round(step), summary=scalar).SerializeToString())
                self._written[name] = len(series.points)

    def _append(self, name: str, piece: bytes) -> None:
        if ".." not in name.split("/"):
            (path := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                file.write(piece)


def serve(observed: Observed, jobs: Sequence[str], port: int | None) -> int:
    statuses, followers = [*observed.executions(jobs).values()], dict[str, _Follower]()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)

    def follow(top: Path) -> None:
        for status in statuses:
            if status.name not in followers:
                followers[status.name] = _Follower(observed.backend, status, top)
            followers[status.name].update(status)

    with suppress(KeyboardInterrupt), observed.backend, folders.scratch(folders.cache_folder()) as top:
        port, trouble = _free(port), ""
        follow(top)
        options = [f"--logdir={top}", f"--host={_HOST}", f"--port={port}", "--load_fast=false"]
        command = [sys.executable, "-P", "-m", "tensorboard.main", *options, "--reload_multifile=true"]
        print(f"Starting TensorBoard at http://{_HOST}:{port}/ for {', '.join(followers)}. Ctrl-C ends it.", flush=True)
        with subprocess.Popen(command, env=without_pulumi()) as server:
            try:
                while server.poll() is None:
                    time.sleep(_EVERY)
                    try:
                        latest = (each for each in observed.backend.list().executions if each.execution)
                        named = (each for each in latest if not jobs or {each.job, each.name} & {*jobs})
                        # One that has made way for a new execution is read a last time.
                        statuses = [*(replace(each, state="stopped") for each in statuses), *named]
                        statuses = [*{each.name: each for each in statuses}.values()]
                        follow(top)
                        trouble = ""
                    except Refusal as refused:
                        with suppress(Refusal):
                            observed.backend.close()  # A helper pod lasts for a day, and may be evicted.
                        if trouble != (trouble := str(refused)):
                            print(f"{refused}\n  TensorBoard shows what has come so far.", file=sys.stderr, flush=True)
                return server.returncode
            finally:
                server.terminate()
                server.wait()
    return 0


def _free(port: int | None) -> int:
    for each in range(6006, 6106) if port is None else [port]:
        with suppress(OSError), socket.create_server((_HOST, each)) as listener:
            return int(listener.getsockname()[1])
    raise refusal("--port", f"{port or 6006} is taken.", "Name another.")
