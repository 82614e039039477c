"""Talks to a cluster through the user's kubectl, so that every kind of login works."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import quote, urlencode, urlsplit

from . import kubectl
from .kubectl import ForbiddenError, KubectlError, KubernetesError, NotFoundError
from .objects import Object, dig, key, new
from .proxy import REQUEST_SECONDS, Proxy

KUEUE_API = "kueue.x-k8s.io/v1beta2"
VOLCANO_API = "scheduling.volcano.sh/v1beta1"
_WAY_BACK = (
    "Point KUBECONFIG or target.context at the stack's cluster. If it is gone for good, "
    "run `pulumi stack rm --force --preserve-config` and make the stack anew."
)
_GROUPS = {
    "apiextensions.k8s.io/v1": ("CustomResourceDefinition",),
    "batch/v1": ("Job",),
    "coordination.k8s.io/v1": ("Lease",),
    "kubeflow.org/v1": ("PyTorchJob",),
    KUEUE_API: ("ClusterQueue", "LocalQueue", "Workload"),
    VOLCANO_API: ("PodGroup", "Queue"),
    "rbac.authorization.k8s.io/v1": ("Role", "RoleBinding"),
    "storage.k8s.io/v1": ("CSIDriver", "StorageClass"),
    "topology.volcano.sh/v1alpha1": ("HyperNode",),
    "trainer.kubeflow.org/v1alpha1": ("ClusterTrainingRuntime", "TrainingRuntime", "TrainJob"),
}
"""Every other kind is in the core group."""
_GROUP_OF = {kind: group for group, kinds in _GROUPS.items() for kind in kinds}
_ONLY_METADATA = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, application/json"}
WATCH_SECONDS = 600


def _path(kind: str, namespace: str = "", name: str = "", api: str = "", plural: str = "") -> str:
    api, plural = api or _GROUP_OF.get(kind, "v1"), plural or kind.lower() + ("es" if kind.endswith("s") else "s")
    return "/".join(filter(None, [_root(api), namespace and f"namespaces/{namespace}", plural, quote(name, safe="")]))


def _root(api: str) -> str:
    return f"/apis/{api}" if "/" in api else f"/api/{api}"


def _as_yaml(item: Object) -> bytes:
    """JSON that is YAML too, which has no surrogate pairs, and takes some characters only as escapes."""
    text = re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(item, ensure_ascii=False))
    return re.sub("[\x7f-\uffff]", lambda found: f"\\u{ord(found[0]):04x}", text).encode()


def listing(objects: Iterable[Object]) -> bytes:
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects)}).encode()


@dataclass(frozen=True)
class Cluster:
    """A kubeconfig and a context in it. Either may be left to kubectl's defaults."""

    kubeconfig: str | None = None
    context: str | None = None
    _resources: dict[tuple[str, str], Object] = field(default_factory=dict, init=False, compare=False, repr=False)

    @property
    def flags(self) -> list[str]:
        options = {"kubeconfig": self.kubeconfig, "context": self.context}
        return [f"--{name}={value}" for name, value in options.items() if value]

    def run(self, *words: str, stdin: bytes = b"") -> str:
        timed = [*self.flags, f"--request-timeout={REQUEST_SECONDS}s", *words]
        return kubectl.run(timed, stdin).decode(errors="replace")

    @cached_property
    def server(self) -> str:
        return self.run("config", "view", "--minify", "-ojsonpath={..cluster.server}")

    @cached_property
    def api(self) -> Proxy:
        # A gateway such as Rancher has a path in its address, which the proxy leaves to its clients.
        return Proxy(self.flags, urlsplit(self.server).path.rstrip("/") if "://" in self.server else "")

    def pinned(self) -> "Cluster":
        """This cluster under the name of its context, which `destroy` will go by later."""
        if self.context:
            return self
        try:
            return Cluster(self.kubeconfig, self.run("config", "current-context").strip())
        except KubectlError as error:
            raise KubernetesError(
                "target.context",
                f"kubectl has no cluster to talk to: {error.said}",
                "Set kubeconfig and context under trainup:target, or KUBECONFIG.",
            ) from None

    def identity(self) -> dict[str, str]:
        """What tells this cluster from any other. The uid is empty for a user who may not see it."""
        try:
            uid = dig(self.get("Namespace", "kube-system"), "metadata", "uid")
        except ForbiddenError:
            uid = ""
        return {"uid": uid or "", "server": self.server}

    def read(self, path: str, headers: Mapping[str, str] | None = None) -> Object | None:
        try:
            found: Object = json.loads(self.api.request("GET", path, headers=headers))
        except NotFoundError:
            return None
        return found

    def get(self, kind: str, name: str, namespace: str = "") -> Object | None:
        return self.read(_path(kind, namespace, name))

    def find(self, kind: str, namespace: str = "", labels: str = "", fields: str = "") -> list[Object]:
        query = urlencode({"labelSelector": labels, "fieldSelector": fields})
        found = self.read(f"{_path(kind, namespace)}?{query}") or {}
        return [{"apiVersion": found["apiVersion"], "kind": kind, **item} for item in found.get("items") or []]

    def names(self, kind: str, namespace: str = "", labels: str = "") -> dict[str, Object]:
        """Each with its labels. The rest is not fetched, since it can be huge."""
        found = self.read(f"{_path(kind, namespace)}?{urlencode({'labelSelector': labels})}", _ONLY_METADATA)
        return {each["metadata"]["name"]: each["metadata"].get("labels", {}) for each in dig(found, "items") or ()}

    def changes(self, kind: str, namespace: str, labels: str) -> Iterator[bytes]:
        """A line for each such object, and for each change in the next minutes. None without the right to watch."""
        query = urlencode({"labelSelector": labels, "watch": "true", "timeoutSeconds": WATCH_SECONDS})
        return self.api.lines(f"{_path(kind, namespace)}?{query}", WATCH_SECONDS)

    def log(self, pod: str, namespace: str, options: Mapping[str, object]) -> str:
        path = f"{_path('Pod', namespace, pod)}/log?{urlencode(options)}"
        return self.api.request("GET", path).decode(errors="replace")

    def _path_of(self, item: Object) -> str:
        """Of any kind that the cluster serves."""
        api, (kind, namespace, name) = item["apiVersion"], key(item)
        if (api, kind) not in self._resources:
            served = dig(self.read(_root(api)), "resources") or ()
            self._resources.update({(api, each["kind"]): each for each in served if "/" not in each["name"]})
        if not (resource := self._resources.get((api, kind))):
            raise KubectlError(f"the kind {kind} is not found in {api}")
        return _path(kind, namespace if resource["namespaced"] else "", name, api, resource["name"])

    def live(self, objects: Sequence[Object]) -> list[Object]:
        """The cluster's copies of those of the objects that exist."""
        with ThreadPoolExecutor(8) as threads:
            return list(filter(None, threads.map(self.read, map(self._path_of, objects))))

    def apply(self, objects: Iterable[Object], *options: str) -> None:
        """One after the other, on the server's side."""
        query = "&".join(["fieldManager=trainup", "force=true", "fieldValidation=Strict", *options])
        headers = {"Content-Type": "application/apply-patch+yaml"}
        for item in objects:
            self.api.request("PATCH", f"{self._path_of(item)}?{query}", _as_yaml(item), headers)

    def objection(self, item: Object) -> str:
        """What the cluster says against it in a dry run."""
        try:
            self.apply([item], "dryRun=All")
        except KubectlError as error:
            return error.said
        return ""

    def patch(self, item: Object, patch: Object) -> None:
        path, headers = (
            f"{self._path_of(item)}?fieldManager=kubectl-patch",
            {"Content-Type": "application/merge-patch+json"},
        )
        self.api.request("PATCH", path, json.dumps(patch).encode(), headers)

    def annotate(self, kind: str, name: str, namespace: str, values: Mapping[str, str | None]) -> None:
        """None removes one."""
        self.patch(new(kind, name, namespace, _GROUP_OF.get(kind, "v1")), {"metadata": {"annotations": values}})

    def delete(self, kind: str, name: str, namespace: str = "") -> None:
        """Ask for a deletion, and leave what the object owns to the garbage collector."""
        with suppress(NotFoundError):
            self.api.request("DELETE", f"{_path(kind, namespace, name)}?propagationPolicy=Background")

    def delete_all(self, kind: str, namespace: str, labels: str) -> None:
        """One by one, since few users have the right to delete a collection."""
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda name: self.delete(kind, name, namespace), self.names(kind, namespace, labels)))


def refuse_another_cluster(before: Mapping[str, str], now: Mapping[str, str]) -> None:
    """Contexts of different clusters often have the same name."""
    sign = "uid" if before["uid"] and now["uid"] else "server"
    if before[sign] != now[sign]:
        raise KubernetesError(
            "target.context",
            f"this stack lives on the cluster that context {before['context']} had at {before['server']}, "
            "and the one in use is another.",
            _WAY_BACK,
        )


def found_again(before: Mapping[str, str]) -> Cluster:
    """The cluster that had this kubeconfig, context and identity, by whatever leads there today.

    Other contexts are not tried, since one may ask for a login.
    """
    errors: list[KubernetesError] = []
    for file in dict.fromkeys([before["kubeconfig"] if os.path.isfile(before["kubeconfig"]) else None, None]):
        config = json.loads(Cluster(file).run("config", "view", "-ojson"))
        servers = {each["name"]: dig(each, "cluster", "server") for each in config.get("clusters") or ()}
        known = {each["name"]: servers.get(dig(each, "context", "cluster")) for each in config.get("contexts") or ()}
        same_address = [name for name, server in known.items() if server == before["server"]]
        for name in dict.fromkeys([before["context"], config.get("current-context"), *same_address]):
            try:
                if name in known:
                    refuse_another_cluster(before, (cluster := Cluster(file, name)).identity())
                    return cluster
            except KubernetesError as error:
                errors.append(error)
    message = f"no context of kubectl's leads to this stack's cluster, which was at {before['server']}."
    raise errors[0] if errors else KubernetesError("target.context", message, _WAY_BACK)
