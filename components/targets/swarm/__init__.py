"""SSH hosts joined in a Docker swarm. Records, volumes and the launcher are those of the `hosts` target."""

from ..base import Observer, Stack, Target


def observer(stack: Stack) -> Observer:
    from ..hosts.observe import HostsObserver

    return HostsObserver(stack)


def target(stack: Stack) -> Target:
    from ..hosts.observe import HostsObserver
    from .deployment import SwarmTarget

    return SwarmTarget(stack, HostsObserver(stack))
