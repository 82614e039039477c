"""What can go wrong with a cluster, in the words that the user is shown."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...spec.problems import Problem, Refusal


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
