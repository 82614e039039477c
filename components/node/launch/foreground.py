"""One node as a container's main process."""

from __future__ import annotations

from pathlib import Path

from ..protocol import LaunchRequest
from ..store import Execution
from . import supervisor, validation
from .context import NodeContext
from .node import EXIT_CODES
from .workers import gpus


def run(request: LaunchRequest, folder: str | Path, *, echo: bool = True, on_term: str = "stop") -> int:
    """Return 0 if the run succeeded, 1 if it failed, and 143 if it was stopped or this node has left it.

    With `on_term="leave"`, SIGTERM gives all ranks their time to checkpoint and then counts as the loss of this node.
    Called again with the same folder, the node rejoins its group, or returns the same code if the run is over.
    This takes over the process's signals and, at the end, kills all of its descendants.
    """
    execution = Execution(Path(folder).absolute())
    request = validation.completed(request)
    if end := execution.ending(request.ranks[0]):
        return EXIT_CODES[end.kind]
    context = NodeContext(request, execution, gpus.as_given(request), echo=echo, leaves_on_term=on_term == "leave")
    running = supervisor.Supervisor(context)
    execution.folder.mkdir(parents=True, exist_ok=True)
    with execution.keep_alive():
        supervisor.prepare(context)
        return running.run()
