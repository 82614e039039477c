"""Runs the user's kubectl, and turns its complaints into the errors that the user is shown."""

import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ...node.system import without_pulumi
from ...spec.problems import Problem, Refusal

_UNREACHABLE = (
    "unable to connect to the server",
    "connection to the server",
    "connection refused",
    "deadline exceeded",
    "timeout exceeded",
    "i/o timeout",
    "serviceunavailable",
)


class KubernetesError(Refusal):
    def __init__(self, path: str, message: str, remedy: str) -> None:
        super().__init__([Problem(path, message, remedy)])


class KubectlError(KubernetesError):
    remedy = ""

    def __init__(self, said: str, path: str = "target", what: str = "kubectl failed") -> None:
        super().__init__(path, f"{what}: {said}", self.remedy)
        self.said = said


class NotFoundError(KubectlError):
    pass


class ForbiddenError(KubectlError):
    remedy = "Ask the cluster's administrator for that permission."


class UnreachableError(KubectlError):
    remedy = "Check the network, and target.kubeconfig and target.context."


@contextmanager
def shaped(path: str, *, patched: bool) -> Iterator[None]:
    """A patch can put anything anywhere, and the code that reads the result then trips over it."""
    try:
        yield
    except (AttributeError, LookupError, TypeError) as error:
        if not patched:
            raise
        message = f"a patch or spec does not have the shape that Kubernetes expects ({error!r})."
        raise KubernetesError(path, message, "Compare it with what `trainup render` prints without it.") from None


def command(words: Sequence[str]) -> list[str]:
    if (program := shutil.which("kubectl")) is None:
        raise KubernetesError(
            "target.kind",
            "kubernetes needs kubectl, and none is on PATH.",
            "Install it: https://kubernetes.io/docs/tasks/tools/",
        )
    return [program, *words]


def run(words: Sequence[str], stdin: bytes = b"") -> bytes:
    done = subprocess.run(command(words), input=stdin, capture_output=True, env=without_pulumi())
    if done.returncode:
        raise failure(done.stderr.decode(errors="replace"))
    return done.stdout


def failure(stderr: str) -> KubectlError:
    lines = [line for line in stderr.splitlines() if line and "memcache.go" not in line]
    said = " ".join(lines[-6:])
    if "(NotFound)" in said or "doesn't have a resource type" in said:
        return NotFoundError(said)
    if "(Forbidden)" in said:
        return ForbiddenError(said)
    if "webhook" not in said and any(sign in said.lower() for sign in _UNREACHABLE):
        return UnreachableError(said)
    return KubectlError(said)
