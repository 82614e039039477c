"""Lets go of a host that will not answer again."""

from collections.abc import Sequence
from dataclasses import dataclass

import pulumi

from . import commands, history
from .history import StoredCommand


@dataclass(frozen=True)
class AbandonedHostArgs:
    left: Sequence[StoredCommand]
    """The commands that the state has for it."""


class AbandonedHost(pulumi.ComponentResource):
    """Takes over the host's commands and strips them of their scripts, so that deleting them dials nobody."""

    def __init__(self, name: str, args: AbandonedHostArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("trainup:machines:AbandonedHost", name, None, opts)
        for each in args.left:
            ours = pulumi.ResourceOptions(parent=self, aliases=[] if each.abandoned else [each.urn])
            commands.inert(history.resource_name(each.thing, each.host), each.triggers, ours)
        self.register_outputs({})
