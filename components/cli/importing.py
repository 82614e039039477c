"""`trainup import`."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from ..importing import sources
from ..spec.problems import refusal


def show(files: Sequence[Path]) -> None:
    draft = sources.imported({str(file): _content(file) for file in files})
    sys.stdout.buffer.write(draft.as_yaml().encode())
    sys.stdout.flush()
    for note in draft.notes:
        print(note, file=sys.stderr)


def _content(file: Path) -> bytes:
    try:
        with nullcontext(sys.stdin.buffer) if file == Path("-") else file.open("rb") as stream:
            return stream.read(sources.MAX_BYTES + 1)
    except OSError as error:
        raise refusal("", f"{file} cannot be read: {error.strerror}.", "Name files, or - for standard input.") from None
