"""Gets a node's working folder ready. It works in a thread, since that folder may be on a slow share."""

from __future__ import annotations

import errno
import os
import threading
import time
from typing import Callable

from ...errors import LaunchError
from ..context import NodeContext
from ..preflight import findings
from . import workdir

_SHOWS_WITHIN = 3


class Unpacking:
    """In a folder that all nodes share, node 0 does the work and the others only look."""

    def __init__(self, context: NodeContext, rank: int, say: Callable[[str], object]) -> None:
        self.is_done = rank != context.request.ranks[0]
        self.problem = ""
        self._context, self._request = context, context.request
        self._folder = workdir.Workdir(self._request.cwd, say)
        self._follows = rank != 0 and self._request.shared_output
        self._has_begun = self.is_done

    @property
    def is_busy(self) -> bool:
        return self._has_begun and not (self.is_done or self.problem)

    def step(self, node_0_is_done: bool) -> None:
        if not self._has_begun and (node_0_is_done or not self._follows):
            self._has_begun = True
            threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        try:
            self._unpack()
            self._check_links()
            self.is_done = True
        except LaunchError as error:
            self._refuse(error.message, error.remedy)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                self._refuse(f"the disk of the output folder {self._request.output} is full.", findings.MAKE_ROOM)
            else:
                text = f"the working folder cannot be set up: {error.filename or self._request.cwd}: {error.strerror}."
                self._refuse(text, f"Let user {os.getuid()} write there.")

    def _refuse(self, text: str, remedy: str) -> None:
        self.problem = f"{findings.FAILED}\nOn {self._request.host}, {text}\n  {remedy}".rstrip()

    def _unpack(self) -> None:
        request, folder = self._request, self._folder
        execution = f"{request.run_id} {request.execution}"
        # If node 0's work never shows, the folder is not really shared, and this node needs its own.
        deadline = time.monotonic() + _SHOWS_WITHIN * self._follows
        while not (has_code := folder.has_code_of(execution)) and time.monotonic() < deadline:
            time.sleep(0.1)
        for source, destination in request.carried.items() if self._follows or not has_code else ():
            workdir.carry_over(source, destination)
        if not has_code:
            if request.makes_links:
                folder.put_links(request.links)
            folder.put_code(self._context.execution.archive, execution)

    def _check_links(self) -> None:
        """Many scripts take a missing file for a choice of the user's."""
        for name, target in self._request.links.items():
            if target.startswith(f"{self._request.output}/"):
                # The job is yet to write it. A name with an ending is taken for a file's.
                if not os.path.exists(target):
                    os.makedirs(os.path.dirname(target) if os.path.splitext(target)[1] else target, exist_ok=True)
            elif not os.path.exists(self._folder.path / name):
                raise LaunchError(
                    f"the link {name} leads to {target}, which is not there.",
                    "Correct the job's links. A container sees only the volumes and what else is mounted in it.",
                )
