"""Hosts pull a run's tag themselves and agree on one digest. An image with no registry reaches them over SSH."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from ...images import needs
from ...images.needs import Need, NodeImages
from ...machines import errors
from ...machines.errors import HostError
from ...machines.fleet import Fleet
from ...machines.reach import Remote, on_each
from ...runs.run import Run
from ...spec.problems import refusal, refuse_any

# The sending engine unpacks a whole copy of the image for each stream.
_STREAMS = threading.Semaphore(2)
_TURNS: dict[tuple[Remote, str], threading.Lock] = {}


def needed(runs: Mapping[str, Run], mirrors: Mapping[str, str]) -> list[Need]:
    uses = ((run.source_image, f"jobs.{name}.image", name) for name, run in runs.items() if not run.build)
    return needs.listed([*uses, *needs.bases(run.build for run in runs.values())], mirrors)


class HostImages(NodeImages[Run]):
    pins_by_itself = True

    def __init__(self, fleet: Fleet, mirrors: Mapping[str, str]) -> None:
        self._hosts, self._mirrors = fleet.hosts, mirrors

    def needs(self, runs: Mapping[str, Run], *, with_platform: bool) -> list[Need]:
        return needed(runs, self._mirrors)

    def may_have(self, image: str) -> bool:
        """A host that cannot say might have it."""
        return any(on_each(self._hosts.values(), partial(content_on, name=image)).values())

    def loaded(self, run: Run) -> list[str | None]:
        """None also for a host that is not set up yet."""
        assert run.build
        hosts = (host for name, host in self._hosts.items() if name in (run.job.hosts or self._hosts))
        answers = on_each(hosts, partial(content_on, name=run.build.local_name))
        return [None if isinstance(answer, HostError) else answer for answer in answers.values()]


def load(run: Run, hosts: Sequence[Remote], say: Callable[[str], None]) -> None:
    """No more than a chunk is held in memory. Two jobs that need one image at once send it once."""

    def ensure(host: Remote) -> None:
        title, name, content, stream = _bundled(run, host) if run.bundled else _built(run)
        with _TURNS.setdefault((host, name), threading.Lock()):
            if content_on(host, name) == content:
                return
            say(f"{title} onto {host.name} over SSH.")
            with _STREAMS, host.apart() as call:
                call("images.load", _framed(stream()))
            if content_on(host, name) != content:
                raise HostError(f"{name} changed on its way to the host.", "Run `pulumi up` again.")

    refuse_any(errors.problems(on_each(hosts, ensure)))


_Load = tuple[str, str, str, Callable[[], Iterable[bytes]]]


def _built(run: Run) -> _Load:
    from ...images.building import stream  # Slow to import.

    build, content = run.build, run.image_digest
    assert build and content
    return f"images.{build.name}: loading it", build.local_name, content, partial(stream, build, content)


def _bundled(run: Run, host: Remote) -> _Load:
    image = run.bundled
    assert image
    architecture = host.call("parts.to_install")["system"].rpartition("/")[2]
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}.get(architecture, architecture)
    content = image.content(architecture)
    if run.image_digest not in (None, content, image.digest):
        message = f"the earlier stack ran {run.image_digest}, and the bundle has {image.digest}."
        raise refusal(f"jobs.{run.name}.image", message, "Run the earlier stack from this bundle first.")
    return f"{image.source}: loading it from the bundle", image.local_name, content, partial(image.stream, architecture)


def content_on(host: Remote, name: str) -> str | None:
    """The content digest of the image that the host has under that name."""
    content: str | None = host.call("images.find", image=name)["content"]
    return content


def _framed(chunks: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in filter(None, chunks):
        yield b"%d\n" % len(chunk)
        yield chunk
    yield b"0\n"
