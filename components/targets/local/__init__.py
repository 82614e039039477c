"""The `local` target: every node is a torchrun on this machine."""

from ..base import Observer, Stack, Target


def observer(stack: Stack) -> Observer:
    from .observe import LocalObserver, root_of

    return LocalObserver(root_of(stack))


def target(stack: Stack) -> Target:
    from .deployment import LocalTarget

    return LocalTarget(stack, observer(stack))
