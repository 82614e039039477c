"""Machines reached over SSH, on which jobs run as processes or in containers."""

from ..base import Observer, Stack, Target


def observer(stack: Stack) -> Observer:
    from .observe import HostsObserver

    return HostsObserver(stack)


def target(stack: Stack) -> Target:
    from .observe import HostsObserver
    from .runtimes import RUNTIMES

    return RUNTIMES[stack.settings.target.runtime](stack, HostsObserver(stack))
