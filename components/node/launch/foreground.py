"""One node as a container's main process."""

from __future__ import annotations

import os
from pathlib import Path

from .. import protocol, store
from ..store import Json
from . import supervisor
from .context import NodeContext
from .node import EXIT_CODES
from .workers import gpus


def run(request: Json, folder: str | Path, *, echo: bool = True, on_term: str = "stop") -> int:
    """Return 0 if the run succeeded, 1 if it failed, and 143 if it was stopped or this node has left it.

    With `on_term="leave"`, SIGTERM gives all ranks their time to checkpoint and then counts as the loss of this node.
    Called again with the same folder, the node rejoins its group, or returns the same code if the run is over.
    This takes over the process's signals and, at the end, kills all of its descendants.
    """
    execution = store.Execution(Path(folder).absolute())
    defaults = {key: str(execution.folder / key) for key in ("output", "cwd")}
    request = {**request, **{key: value for key, value in defaults.items() if not request.get(key)}}
    wanted = protocol.from_request(protocol.with_connection(request))
    earlier = store.read(execution.node(wanted.ranks[0])).get("state")
    if earlier in store.ENDED:
        return EXIT_CODES[earlier]
    context = NodeContext(wanted, execution, os.urandom(16).hex(), gpus.as_given(wanted), echo=echo)
    context.leaves_on_term = on_term == "leave"
    running = supervisor.Supervisor(context)
    try:
        supervisor.make_folders(wanted)
    except OSError as error:
        context.refusal = f"{wanted.host} cannot write {error.filename}: {error.strerror}."
    supervisor.prepare(context)
    with execution.hold():
        store.write(execution.record, supervisor.record_of(context, request))
        return running.run()
