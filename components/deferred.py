"""Work of our own between two of Pulumi's resources."""

import asyncio
from collections.abc import Callable, Sequence

import pulumi

from .command_line import is_refresh_or_destroy
from .spec.problems import Refusal


def after(resources: Sequence[pulumi.CustomResource], work: Callable[[], object]) -> pulumi.Output[Refusal | None]:
    """Do `work` in a thread once those resources exist, and only in an `up`.

    A refusal is the output's value, since an exception there would end the program before it has saved its outputs.
    """

    async def do(_: object) -> Refusal | None:
        try:
            await asyncio.to_thread(work)
        except Refusal as refused:
            return refused
        return None

    if pulumi.runtime.is_dry_run() or is_refresh_or_destroy():
        return pulumi.Output.from_input(None)
    return pulumi.Output.all(*(each.id for each in resources)).apply(do)
