"""The names and labels of what a stack makes. They are stored in clusters: never change one."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from .objects import Object, digest, merge

OWNER = "trainup/owner"
OWNER_NAME = "trainup/stack"
JOB = "trainup/job"
RUN = "trainup/run"
PART = "trainup/part"
FIRST_RANK = "trainup/first-rank"
"""On the pods of an MPI runtime, whose nodes come from two Jobs: what to add to a pod's index."""
LOCAL_QUEUE = "kueue.x-k8s.io/queue-name"
"""Kueue's label. It adds that itself in a namespace that has a LocalQueue named `default`."""


def files_note(tag: str) -> str:
    """The annotation on a claim that has the version of the files which that stack has put there."""
    return f"trainup/files.{tag}"


def of_runs(names: Collection[str]) -> str:
    """A selector."""
    return f"{RUN} in ({','.join(names)})"


def dns_label(text: str, limit: int, digits: int = 4) -> str:
    """`text` itself where Kubernetes accepts it as a name, else a likeness that stays unique."""
    if len(text) <= limit and re.fullmatch(r"[a-z]([a-z0-9-]*[a-z0-9])?", text):
        return text
    plain = re.sub(r"[^a-z0-9]+", "-", text.lower()).lstrip("-0123456789") or "x"
    return f"{plain[: limit - 1 - digits].rstrip('-')}-{digest(text, digits)}"


def job_label(job: str, limit: int, *, is_trial: bool) -> str:
    """Hundreds of trials may begin alike."""
    return dns_label(job, limit, 10 if is_trial else 4)


@dataclass(frozen=True)
class Owner:
    """A stack. Its tag keeps names apart where several stacks share a namespace."""

    project: str
    stack: str

    def __str__(self) -> str:
        return f"{self.project}/{self.stack}"

    @property
    def tag(self) -> str:
        return digest([self.project, self.stack], 6)

    @property
    def selector(self) -> str:
        return f"{OWNER}={self.tag}"

    @property
    def default_namespace(self) -> str:
        return dns_label(f"{self.project}-{self.stack}", 63)

    @property
    def pull_secret(self) -> str:
        return f"trainup-pull-{self.tag}"

    def mark(self, item: Object) -> Object:
        marks = {"labels": {OWNER: self.tag}, "annotations": {OWNER_NAME: str(self)}}
        return {**item, "metadata": merge(item["metadata"], marks)}

    def claim(self, volume: str) -> str:
        return f"{dns_label(volume, 40)}-{self.tag}"

    def waiter(self, group: str, *, is_sweep: bool) -> str:
        """A job that becomes a sweep is deleted after the sweep has got its waiter."""
        return f"{dns_label(group, 20)}-{self.tag}-{'sweep' if is_sweep else 'queue'}"

    def run(self, job: str, execution: int, *, is_trial: bool = False) -> str:
        # JobSet leaves 33 characters for the name of a job that has initializers.
        return f"{job_label(job, 20, is_trial=is_trial)}-{self.tag}-{execution}"
