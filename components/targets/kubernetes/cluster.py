"""Talks to a cluster through the user's kubectl, so that every kind of login works."""

import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile
from urllib.parse import quote, urlencode, urlsplit

from . import kubectl
from .errors import ForbiddenError, KubectlError, KubernetesError, NotFoundError
from .objects import Object, dig, key
from .proxy import Proxy

REQUEST_SECONDS = 60
# Up to this many objects are asked for one by one, which with no proxy takes a kubectl for each.
_FEW = 3
_MANAGER = "trainup"

_TRAINER = "apis/trainer.kubeflow.org/v1alpha1"
_VOLCANO = "apis/scheduling.volcano.sh/v1beta1"
_COLLECTIONS = {
    "ClusterTrainingRuntime": (_TRAINER, "clustertrainingruntimes"),
    "ConfigMap": ("api/v1", "configmaps"),
    "CustomResourceDefinition": ("apis/apiextensions.k8s.io/v1", "customresourcedefinitions"),
    "Deployment": ("apis/apps/v1", "deployments"),
    "Event": ("api/v1", "events"),
    "HyperNode": ("apis/topology.volcano.sh/v1alpha1", "hypernodes"),
    "JobSet": ("apis/jobset.x-k8s.io/v1alpha2", "jobsets"),
    "Namespace": ("api/v1", "namespaces"),
    "Node": ("api/v1", "nodes"),
    "PersistentVolume": ("api/v1", "persistentvolumes"),
    "PersistentVolumeClaim": ("api/v1", "persistentvolumeclaims"),
    "Pod": ("api/v1", "pods"),
    "PodGroup": (_VOLCANO, "podgroups"),
    "PyTorchJob": ("apis/kubeflow.org/v1", "pytorchjobs"),
    "Queue": (_VOLCANO, "queues"),
    "Secret": ("api/v1", "secrets"),
    "StorageClass": ("apis/storage.k8s.io/v1", "storageclasses"),
    "TrainJob": (_TRAINER, "trainjobs"),
    "TrainingRuntime": (_TRAINER, "trainingruntimes"),
}


def until(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.3)
    return True


def _path(kind: str, namespace: str = "", name: str = "") -> str:
    api, plural = _COLLECTIONS[kind]
    parts = [api, *(["namespaces", namespace] if namespace else []), plural, quote(name, safe="")]
    return "/" + "/".join(part for part in parts if part)


def _has_known_path(item: Object) -> bool:
    return item["kind"] in _COLLECTIONS and _COLLECTIONS[item["kind"]][0].partition("/")[2] == item["apiVersion"]


def _listing(objects: Iterable[Object]) -> bytes:
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects)}).encode()


@dataclass(frozen=True)
class Cluster:
    """A kubeconfig and a context in it. Either may be left to kubectl's defaults."""

    kubeconfig: str | None = None
    context: str | None = None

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

    @property
    def _prefix(self) -> str:
        """The path in the server's address, by which a gateway such as Rancher tells its clusters apart."""
        return urlsplit(self.server).path.rstrip("/") if "://" in self.server else ""

    def raw(self, path: str) -> list[str]:
        """kubectl's options for a raw request. Left alone, 1.32 drops the prefix and 1.34 adds it."""
        origin = [f"--server={self.server.rstrip('/').removesuffix(self._prefix)}"] if self._prefix else []
        return [*origin, f"--raw={self._prefix}{path}"]

    @cached_property
    def _proxy(self) -> Proxy:
        return Proxy(self.flags)

    def _text(self, path: str) -> str:
        content = self._proxy.ask("GET", self._prefix + path)
        return self.run("get", *self.raw(path)) if content is None else content.decode(errors="replace")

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

    def read(self, path: str) -> Object | None:
        try:
            found: Object = json.loads(self._text(path))
        except NotFoundError:
            return None
        return found

    def get(self, kind: str, name: str, namespace: str = "") -> Object | None:
        return self.read(_path(kind, namespace, name))

    def find(self, kind: str, namespace: str = "", labels: str = "", fields: str = "") -> list[Object]:
        query = urlencode({"labelSelector": labels, "fieldSelector": fields})
        found = self.read(f"{_path(kind, namespace)}?{query}") or {}
        return [{"apiVersion": found["apiVersion"], "kind": kind, **item} for item in found.get("items") or []]

    def log(self, pod: str, namespace: str, options: Mapping[str, object]) -> str:
        return self._text(f"{_path('Pod', namespace, pod)}/log?{urlencode(options)}")

    def live(self, objects: Sequence[Object]) -> list[Object]:
        """The cluster's copies of those of the objects that exist."""
        if len(objects) <= _FEW and all(map(_has_known_path, objects)):
            return list(filter(None, (self.read(_path(*key(each))) for each in objects)))
        names = [
            {
                "apiVersion": each["apiVersion"],
                "kind": each["kind"],
                "metadata": {
                    field: each["metadata"][field] for field in ("name", "namespace") if field in each["metadata"]
                },
            }
            for each in objects
        ]
        text = self.run("get", "-f", "-", "--ignore-not-found", "-ojson", stdin=_listing(names))
        found = json.loads(text or '{"items": []}')
        return list(found.get("items", [found]))

    def apply(self, objects: Iterable[Object], *, dry_run: bool = False) -> None:
        if rest := list(dropwhile(lambda each: self._applied_by_proxy(each, dry_run), objects)):
            manner = ["--server-side", "--force-conflicts", f"--field-manager={_MANAGER}"]
            self.run("apply", *manner, f"--dry-run={'server' if dry_run else 'none'}", "-f", "-", stdin=_listing(rest))

    def _applied_by_proxy(self, item: Object, dry_run: bool) -> bool:
        if not _has_known_path(item):
            return False
        manner = {"force": "true", "fieldManager": _MANAGER, "fieldValidation": "Strict"}
        path = f"{self._prefix}{_path(*key(item))}?{urlencode(manner | ({'dryRun': 'All'} if dry_run else {}))}"
        try:
            return self._proxy.ask("PATCH", path, json.dumps(item).encode(), "application/apply-patch+yaml") is not None
        except NotFoundError:
            # kubectl says what it is that is missing.
            return False

    def patch(self, kind: str, name: str, namespace: str, patch: Object) -> None:
        path, body = self._prefix + _path(kind, namespace, name), json.dumps(patch).encode()
        if self._proxy.ask("PATCH", f"{path}?fieldManager=kubectl-patch", body, "application/merge-patch+json") is None:
            place = [f"--namespace={namespace}"] if namespace else []
            self.run("patch", _resource(kind), name, *place, "--type=merge", "--patch-file=/dev/stdin", stdin=body)

    def annotate(self, kind: str, name: str, namespace: str, values: dict[str, str]) -> None:
        self.patch(kind, name, namespace, {"metadata": {"annotations": values}})

    def delete(self, kind: str, name: str, namespace: str = "") -> None:
        """Ask for a deletion, and leave what the object owns to the garbage collector."""
        path = _path(kind, namespace, name)
        options = json.dumps({"propagationPolicy": "Background"}).encode()
        with suppress(NotFoundError):
            if self._proxy.ask("DELETE", self._prefix + path, options) is None:
                self.run("delete", *self.raw(path), "-f", "-", stdin=options)


def _resource(kind: str) -> str:
    api, plural = _COLLECTIONS[kind]
    return f"{plural}.{api.split('/')[1]}" if api.startswith("apis/") else plural


def refuse_another_cluster(before: Mapping[str, str], now: Mapping[str, str]) -> None:
    """Contexts of different clusters often have the same name."""
    field = "uid" if before["uid"] and now["uid"] else "server"
    if before[field] != now[field]:
        raise KubernetesError(
            "target.context",
            f"this stack lives on the cluster that context {before['context']} had at {before['server']}, "
            "and the one in use is another.",
            "Point KUBECONFIG or target.context at the first. If it is gone for good, "
            "run `pulumi stack rm --force --preserve-config` and make the stack anew.",
        )
