"""Runs the user's kubectl, and reads its complaints."""

import shutil
import subprocess
from collections.abc import Sequence

from ...node.system import without_pulumi
from .errors import ForbiddenError, KubectlError, KubernetesError, NotFoundError, UnreachableError

_UNREACHABLE = (
    "unable to connect to the server",
    "connection to the server",
    "connection refused",
    "deadline exceeded",
    "timeout exceeded",
    "i/o timeout",
    "serviceunavailable",
)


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
