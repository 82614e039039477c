"""What can go wrong in reaching or changing a host."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from ..node.system import HostError
from ..spec.problems import Problem, Refusal

__all__ = ["HostError", "TooManyKeysError", "UnreachableError", "problem", "problems", "refusing"]


class UnreachableError(HostError):
    """The host does not answer. It may be off, or only cut off from us."""


class TooManyKeysError(HostError):
    """The server hung up after as many wrong keys as its MaxAuthTries allows."""


def problem(host: str, error: HostError) -> Problem:
    remedy = error.remedy
    if isinstance(error, UnreachableError) and not remedy:
        remedy = "Check that it is on, and its address. If it is lost, set abandon: true on it and run `pulumi up`."
    return Problem(f"target.hosts.{host}", error.message, remedy)


def problems(results: Mapping[str, object]) -> Iterator[Problem]:
    """The failures among results by host."""
    return (problem(host, result) for host, result in results.items() if isinstance(result, HostError))


@contextmanager
def refusing(host: str) -> Iterator[None]:
    try:
        yield
    except HostError as error:
        raise Refusal([problem(host, error)]) from None
