"""Copies images into the mirrors. No resource stands for a copy, so `destroy` deletes none."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from ..spec.problems import Problem, Refusal, refusal, refuse_any
from .crane import Crane, RegistryError
from .filling import Copy
from .log import Log
from .references import pinned

_AT_ONCE = 3
_SLOWEST_SECONDS = 60


def copy_all(copies: Sequence[Copy], crane: Crane, log: Log) -> None:
    layers: dict[Copy, int] = {}

    def carry_out(copy: Copy) -> None:
        def count(line: str) -> None:
            layers[copy] += line.startswith(("pushed blob", "existing blob", "mounted blob"))

        layers[copy] = 0
        copy_one(copy, crane, count)

    began, problems = time.monotonic(), list[Problem]()
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        going = {pool.submit(carry_out, copy): copy for copy in copies}
        while going:
            now = [f"{copy.need.source} ({layers[copy]} parts sent)" for copy in going.values() if copy in layers]
            done = f"{len(copies) - len(going)} of {len(copies)} images done after {time.monotonic() - began:.0f} s"
            log.info(f"Filling the mirror, {done}: {', '.join(now)}".removesuffix(": "), ephemeral=True)
            # Ever less often, since without a terminal each line stays.
            pause = min(_SLOWEST_SECONDS, 5 + (time.monotonic() - began) / 4)
            for ended in wait(going, pause, "FIRST_COMPLETED").done:
                copy = going.pop(ended)
                try:
                    ended.result()
                    log.info(f"Copied {copy}")
                except Refusal as refused:
                    problems += refused.problems
    refuse_any(problems)


def copy_one(copy: Copy, crane: Crane, progress: Callable[[str], None]) -> None:
    """By digest, so that a tag which moves meanwhile changes nothing. Raises Refusal."""
    need = copy.need
    try:
        if copy.replaces:
            crane.run(["tag", pinned(need.pulled, copy.replaces), copy.earlier_tag], [need.pulled])
        if copy.bundled:
            copy.bundled.push(crane, need.pulled, progress)
        else:
            crane.copy(pinned(need.source, copy.digest), need.pulled, progress)
        arrived = crane.digest(need.pulled)
    except RegistryError as error:
        remedy = "The mirror's login must be allowed to push, and some registries need the project to exist."
        message = f"{need.source} could not be copied to {need.pulled}: {error.said}"
        again = "Run `pulumi up` again: layers that have arrived are not sent twice."
        raise refusal(need.path, message, remedy if error.fault == "denied" else again) from None
    if arrived != copy.digest:
        message = f"{need.source} is {copy.digest}, but after the copy {need.pulled} is {arrived or 'missing'}."
        raise refusal(need.path, message, "Check that the registry stores manifests as they are.")
