"""`trainup pull`."""

import sys
from functools import partial
from pathlib import Path

from ..node.errors import listing, size
from ..results.pulling import Pull
from ..spec.problems import refusal
from .stacks import Observed


def fetch(observed: Observed, job: str, folder: Path) -> None:
    job = observed.one(job)
    status, say = observed.executions([job])[job], partial(print, file=sys.stderr, flush=True)
    later = (each for each in observed.history([status.job]) if each.execution > status.execution)
    if resumed := [each.name for each in later if each.output == status.output]:
        say(f"{listing(resumed)} went on in the folders of {status.name}. You get the files as they are now.")
    pull = Pull(folder, say)
    try:
        with observed.backend:
            pull.run(observed.backend, status)
    except OSError as error:
        message = f"{error.filename or folder}: {error.strerror}."
        raise refusal("", message, "Mend that, and run the command again. It goes on where it stopped.") from None
    if pull.edited:
        say(f"Not replaced, since you have another version here: {listing(pull.edited)}.")
    if pull.unfinished:
        say(f"Still being written, so pull again later: {listing(pull.unfinished)}.")
    fetched = f"{pull.copied:,} fetched ({size(pull.copied_bytes)})"
    print(f"{status.name} is in {folder}: {fetched}, {pull.unchanged:,} unchanged.")
