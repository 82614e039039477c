"""One look at all ranks: node 0 asks every node, and passes the answers on to whoever wanted them."""

from __future__ import annotations

import os
import threading
import time
from contextlib import suppress
from typing import Mapping

from ... import system
from ...protocol import Json
from ..context import NodeContext
from ..workers import nccl
from ..workers.base import Worker
from . import stacks, summary

ASKED, STALL, TIMEOUT = "asked", "stall", "timeout"
_ALL_ANSWER_WITHIN = 6
# torch looks at its pipes once a second, and the ranks may be killed next.
_DUMPS_WITHIN = 2
_SWEEPS_EVERY = 60


class Inspection:
    """On node 0."""

    def __init__(self, why: str, now: float) -> None:
        self.why, self.id = why, os.urandom(4).hex()
        self.line = self.report = ""  # once it is done
        self._began = now
        self._answers: dict[int, list[Json]] = {}

    def step(self, statuses: Mapping[int, Json], nodes: int, now: float) -> None:
        for node, status in statuses.items():
            if status["stacks"] and status["stacks"]["id"] == self.id:
                self._answers[node] = [{**each, "node": status["name"]} for each in status["stacks"]["ranks"]]
        if self._answers.keys() >= statuses.keys() or now - self._began > _ALL_ANSWER_WITHIN:
            ranks = [rank for node in sorted(self._answers) for rank in self._answers[node]]
            unheard = (node for node in range(nodes) if node not in self._answers)
            silent = [statuses[node]["name"] if node in statuses else f"node {node}" for node in unheard]
            self.line, self.report = summary.line(ranks, silent), summary.report(ranks, silent)


class Inspector:
    """On each node. It works in a thread, so that the heartbeat goes on."""

    def __init__(self, context: NodeContext, rank: int) -> None:
        self._context, self._rank = context, rank
        self._id, self._swept_at = "", 0.0
        self._answer: Json | None = None

    def follow(self, wanted: Json | None, workers: list[Worker], now: float) -> None:
        if (wanted["id"] if wanted else "") != self._id:
            self._id = wanted["id"] if wanted else ""
            if wanted:
                threading.Thread(target=self._collect, args=(wanted, workers), daemon=True).start()
        if now - self._swept_at > _SWEEPS_EVERY:
            self._swept_at = now
            stacks.sweep(self._context.execution.stacks)

    @property
    def answer(self) -> Json | None:
        return self._answer if self._answer and self._answer["id"] == self._id else None

    def _collect(self, wanted: Json, workers: list[Worker]) -> None:
        context, cwd = self._context, self._context.request.cwd
        ranks = stacks.collect(context.execution.stacks, context.tag_of(self._rank), self._rank, workers)
        if wanted["why"] != ASKED and context.allocation.gpus:
            nccl.ask_for_dumps(context.nccl_pipes(self._rank))
            time.sleep(_DUMPS_WITHIN)
        cwds = [cwd, system.within(1, lambda: os.path.realpath(cwd)) or cwd]
        self._answer = {"id": wanted["id"], "ranks": [{**each, "cwds": cwds} for each in ranks]}


def keep(context: NodeContext, text: str) -> str:
    """Return the file, which lies with the logs."""
    logs = context.execution.logs.resolve()
    file = logs / f"stacks-{len(list(logs.glob('stacks-*.txt'))) + 1}.txt"
    with suppress(OSError):
        file.write_text(text, encoding="utf-8")
    return str(file)
