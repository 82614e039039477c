"""One package for each kind of target. Its modules are imported only when a stack uses it."""

from importlib import import_module

from .base import Observer, Stack, Target


def observer_of(stack: Stack) -> Observer:
    observer: Observer = import_module(f".{stack.settings.kind}", __name__).observer(stack)
    return observer


def target_of(stack: Stack) -> Target:
    target: Target = import_module(f".{stack.settings.kind}", __name__).target(stack)
    return target
