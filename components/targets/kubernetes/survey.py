"""What a cluster holds, read once per `up`, and what was changed by hand. The provider looks only during a refresh."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from . import quantities
from .cluster import KUEUE_API, Cluster
from .kubectl import ForbiddenError
from .names import OWNER, Owner
from .objects import Key, Object, annotation, dig, digest, key, label

_DEFINITION = "CustomResourceDefinition"
REVISION = "trainup/revision"


class Survey:
    def __init__(self, cluster: Cluster, owner: Owner) -> None:
        self.cluster = cluster
        self.owner = owner
        self._live: dict[Key, Object | None] = {}
        self._find, self._read = cache(self._find_if_allowed), cache(cluster.read)

    @cached_property
    def identity(self) -> dict[str, str]:
        return self.cluster.identity()

    def serves(self, api_version: str, kind: str) -> bool:
        if "." not in api_version or api_version.split("/")[0].endswith(".k8s.io"):
            return True
        return any(each["kind"] == kind for each in dig(self._read(f"/apis/{api_version}"), "resources") or ())

    @cached_property
    def definitions(self) -> dict[str, str | None]:
        """Each CRD's name, with the tag of the stack that made it."""
        try:
            return {name: labels.get(OWNER) for name, labels in self.cluster.names(_DEFINITION).items()}
        except ForbiddenError:
            return {}

    def all(self, kind: str, namespace: str = "", fields: str = "") -> list[Object] | None:
        """Every object of a kind, or None for a user who may not list them."""
        return self._find(kind, namespace, fields)

    def _find_if_allowed(self, kind: str, namespace: str, fields: str) -> list[Object] | None:
        try:
            return self.cluster.find(kind, namespace, fields=fields)
        except ForbiddenError:
            return None

    def local_queues(self, namespace: str) -> list[str] | None:
        """Kueue's. A cluster forbids listing even a kind that it lacks, so that is asked first."""
        found = self.all("LocalQueue", namespace) if self.serves(KUEUE_API, "LocalQueue") else []
        return None if found is None else [key(each).name for each in found]

    @cached_property
    def may_grow(self) -> bool:
        """Whether an autoscaler adds nodes, or might for all that this user can see."""
        try:
            if self._read("/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status"):
                return True
        except ForbiddenError:
            return True
        return any(self.serves(f"karpenter.sh/{version}", "NodePool") for version in ("v1", "v1beta1"))

    def look_up(self, objects: Sequence[Object]) -> None:
        """Fetch in one go what `live` will be asked for. Of CRDs, only this stack's are fetched."""
        if any(each["kind"] == _DEFINITION and key(each) not in self._live for each in objects):
            ours = {key(each): each for each in self.cluster.find(_DEFINITION, labels=self.owner.selector)}
            self._live |= {key(each): ours.get(key(each)) for each in objects if each["kind"] == _DEFINITION}
        unseen = [each for each in objects if key(each) not in self._live]
        served = [each for each in unseen if self.serves(each["apiVersion"], each["kind"])]
        found = {key(each): each for each in self.cluster.live(served)}
        self._live.update({key(each): found.get(key(each)) for each in unseen})

    def live(self, item: Object) -> Object | None:
        self.look_up([item])
        return self._live[key(item)]

    def is_ours(self, live: Object | None) -> bool:
        return label(live, OWNER) == self.owner.tag


class OfflineSurvey(Survey):
    """It asks no cluster, and finds nothing."""

    definitions: dict[str, str | None] = {}  # noqa: RUF012

    def serves(self, api_version: str, kind: str) -> bool:
        return False

    def all(self, kind: str, namespace: str = "", fields: str = "") -> None:
        return None


@dataclass(frozen=True)
class Revision:
    """A value to declare on the object. It differs from the stored one when repair is due."""

    value: str
    due: bool = True
    missing: bool = False
    changed_field: str | None = None


def revision(wanted: Object, live: Object | None) -> Revision:
    # A secret's digest would let anyone who can read its annotations test guesses at it.
    content = digest({**wanted, "data": None} if wanted["kind"] == "Secret" else wanted, 8)
    fresh = f"{content}.{secrets.token_hex(3)}"
    if live is None:
        return Revision(fresh, missing=True)
    stored = annotation(live, REVISION) or ""
    if not stored.startswith(f"{content}."):
        return Revision(fresh)
    if field := difference(wanted, live):
        return Revision(fresh, changed_field=None if wanted["kind"] == "Secret" else field)
    return Revision(stored, due=False)


def difference(wanted: Any, live: Any, path: str = "") -> str | None:
    """The first declared field that has another value. What others added does not count."""
    if wanted is None or wanted == live:
        return None
    if isinstance(wanted, dict):
        found = live if isinstance(live, dict) else {}
        differences = (difference(wanted[name], found.get(name), f"{path}.{name}") for name in wanted)
        return next(filter(None, differences), None)
    if isinstance(wanted, list) and any(isinstance(each, dict) for each in wanted):
        for index, each in enumerate(wanted):
            if all(difference(each, candidate, path) for candidate in live or []):
                counterpart = live[index] if index < len(live or []) else None
                return difference(each, counterpart, f"{path}[{index}]") or path.lstrip(".")
        return None
    if not wanted and not live:
        return None
    if (amount := quantities.parse(wanted)) is not None and amount == quantities.parse(live):
        return None
    return path.lstrip(".")
