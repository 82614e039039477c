"""Loads images into a host's Docker over SSH, where there is no registry. No more than a chunk is held in memory."""

import threading
from collections.abc import Callable, Iterable, Iterator

from .errors import HostError
from .reach import Remote

# The sending engine unpacks a whole copy of the image for each stream.
_STREAMS = threading.Semaphore(2)
_TURNS: dict[tuple[Remote, str], threading.Lock] = {}


def content_on(host: Remote, name: str) -> str | None:
    """The content digest of the image that the host has under that name."""
    content: str | None = host.call("find-image", image=name)["content"]
    return content


def ensure(host: Remote, name: str, content: str, source: Callable[[], Iterable[bytes]]) -> None:
    """`source` gives what `docker save` writes. Two jobs that need one image at once send it once."""
    with _TURNS.setdefault((host, name), threading.Lock()):
        if content_on(host, name) == content:
            return
        with _STREAMS, host.apart() as call:
            call("load-image", _framed(source()))
        if content_on(host, name) != content:
            raise HostError(f"{name} changed on its way to the host.", "Run `pulumi up` again.")


def _framed(chunks: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in filter(None, chunks):
        yield b"%d\n" % len(chunk)
        yield chunk
    yield b"0\n"
