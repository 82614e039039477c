"""Starts and removes a run's warden. A user who may not have one still gets the run."""

from collections.abc import Collection
from contextlib import suppress

from ...spec.problems import Problem
from .cluster import Cluster
from .kubectl import ForbiddenError, KubectlError
from .objects import Object
from .render import warden


def start(cluster: Cluster, job: str, support: list[Object]) -> list[Problem]:
    """Returns warnings."""
    if parts := list(filter(warden.is_part, support)):
        try:
            cluster.apply(parts)
        except KubectlError as error:
            message = (
                "if a machine is lost, the run waits until somebody removes its pod, "
                f"because the cluster refuses the run's warden: {error.said.splitlines()[0]}"
            )
            return [Problem(f"jobs.{job}.restarts", message, "`trainup doctor` lists the permissions that it needs.")]
    return []


def remove(cluster: Cluster, namespace: str, runs: Collection[str]) -> None:
    """Or the waiters of those names."""
    for kind in ("Job", "RoleBinding", "Role", "ServiceAccount", "ConfigMap"):
        with suppress(ForbiddenError):
            cluster.delete_all(kind, namespace, warden.selector(runs))
