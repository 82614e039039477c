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


def dns_label(text: str, limit: int) -> str:
    """`text` itself where Kubernetes accepts it as a name, else a likeness that stays unique."""
    if len(text) <= limit and re.fullmatch(r"[a-z]([a-z0-9-]*[a-z0-9])?", text):
        return text
    plain = re.sub(r"[^a-z0-9]+", "-", text.lower()).lstrip("-0123456789") or "x"
    return f"{plain[: limit - 5].rstrip('-')}-{digest(text, 4)}"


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

    def waiter(self, job: str) -> str:
        """Of a job or a sweep."""
        return f"{dns_label(job, 20)}-{self.tag}-queue"

    def run(self, job: str, execution: int) -> str:
        # JobSet leaves 33 characters for the name of a job that has initializers.
        return f"{dns_label(job, 20)}-{self.tag}-{execution}"
