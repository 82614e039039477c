"""Built images that have no registry: each host gets them over SSH, before a run that needs one is staged."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from ...machines import errors, loading
from ...machines.errors import HostError
from ...machines.reach import Remote, on_each
from ...runs.run import Run
from ...spec.problems import refuse_any
from ...spec.settings import Settings


def is_loaded(run: Run, settings: Settings) -> bool:
    return bool(run.bundled or (run.build and run.build.in_registry(settings.mirrors) is None))


def contents(run: Run, hosts: Iterable[Remote]) -> list[str | None]:
    """None also for a host that is not set up yet."""
    build = run.build
    assert build
    answers = on_each(hosts, lambda host: loading.content_on(host, build.local_name))
    return [None if isinstance(answer, HostError) else answer for answer in answers.values()]


def load(run: Run, hosts: Sequence[Remote], say: Callable[[str], None]) -> None:
    from ...images.building import stream  # Slow to import.
    from . import bundled_images

    if run.bundled:
        bundled_images.load(run, hosts, say)
        return
    build, content = run.build, run.image_digest
    assert build and content
    if lacking := [host for host, found in zip(hosts, contents(run, hosts), strict=True) if found != content]:
        say(f"images.{build.name}: loading it onto {', '.join(host.name for host in lacking)} over SSH.")
        source = partial(stream, build, content)
        refuse_any(
            errors.problems(on_each(lacking, lambda host: loading.ensure(host, build.local_name, content, source)))
        )
