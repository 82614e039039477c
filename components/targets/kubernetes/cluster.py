"""Talks to a cluster through the user's kubectl, so that every kind of login works."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import quote, urlencode, urlsplit

from . import kubectl
from .kubectl import ForbiddenError, KubectlError, KubernetesError, NotFoundError
from .objects import Object, dig

REQUEST_SECONDS = 60
KUEUE_API = "kueue.x-k8s.io/v1beta2"
VOLCANO_API = "scheduling.volcano.sh/v1beta1"
_WAY_BACK = (
    "Point KUBECONFIG or target.context at the stack's cluster. If it is gone for good, "
    "run `pulumi stack rm --force --preserve-config` and make the stack anew."
)
_GROUPS = {
    "apiextensions.k8s.io/v1": ("CustomResourceDefinition",),
    "coordination.k8s.io/v1": ("Lease",),
    "kubeflow.org/v1": ("PyTorchJob",),
    KUEUE_API: ("ClusterQueue", "LocalQueue", "Workload"),
    VOLCANO_API: ("PodGroup", "Queue"),
    "storage.k8s.io/v1": ("CSIDriver", "StorageClass"),
    "topology.volcano.sh/v1alpha1": ("HyperNode",),
    "trainer.kubeflow.org/v1alpha1": ("ClusterTrainingRuntime", "TrainingRuntime", "TrainJob"),
}
"""Every other kind is in the core group."""
_GROUP_OF = {kind: group for group, kinds in _GROUPS.items() for kind in kinds}


def _path(kind: str, namespace: str = "", name: str = "") -> str:
    """Requests by path spare kubectl its discovery, which it would repeat for a missing kind or a silent server."""
    api = f"apis/{_GROUP_OF[kind]}" if kind in _GROUP_OF else "api/v1"
    plural = kind.lower() + ("es" if kind.endswith("s") else "s")
    return "/".join(filter(None, [f"/{api}", namespace and f"namespaces/{namespace}", plural, quote(name, safe="")]))


def listing(objects: Iterable[Object]) -> bytes:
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

    def raw(self, verb: str, path: str, *options: str, stdin: bytes = b"") -> str:
        # A gateway such as Rancher has a path in its address. Left alone, kubectl 1.32 drops that and 1.34 adds it.
        prefix = urlsplit(self.server).path.rstrip("/") if "://" in self.server else ""
        origin = [f"--server={self.server.rstrip('/').removesuffix(prefix)}"] if prefix else []
        return self.run(verb, *origin, f"--raw={prefix}{path}", *options, stdin=stdin)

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
            found: Object = json.loads(self.raw("get", path))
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
        return self.raw("get", f"{_path('Pod', namespace, pod)}/log?{urlencode(options)}")

    def live(self, objects: Sequence[Object]) -> list[Object]:
        """The cluster's copies of those of the objects that exist."""
        text = objects and self.run("get", "-f", "-", "--ignore-not-found", "-ojson", stdin=listing(objects))
        found = json.loads(text or '{"items": []}')
        return list(found.get("items", [found]))

    def apply(self, objects: Iterable[Object], *options: str) -> None:
        manner = ["--server-side", "--force-conflicts", "--field-manager=trainup"]
        self.run("apply", *manner, *options, "-f", "-", stdin=listing(objects))

    def objection(self, item: Object) -> str:
        """What the cluster says against it in a dry run."""
        try:
            self.apply([item], "--dry-run=server")
        except KubectlError as error:
            return error.said
        return ""

    def patch(self, kind: str, name: str, namespace: str, patch: Object) -> None:
        """`kind` may also be the name of a CRD."""
        resource = f"{kind}.{_GROUP_OF[kind].partition('/')[0]}" if kind in _GROUP_OF else kind
        options = [f"--namespace={namespace}", "--type=merge", "--patch-file=/dev/stdin"]
        self.run("patch", resource, name, *options, stdin=json.dumps(patch).encode())

    def annotate(self, kind: str, name: str, namespace: str, values: Mapping[str, str | None]) -> None:
        """None removes one."""
        self.patch(kind, name, namespace, {"metadata": {"annotations": values}})

    def delete(self, kind: str, name: str, namespace: str = "") -> None:
        """Ask for a deletion, and leave what the object owns to the garbage collector."""
        with suppress(NotFoundError):
            self.raw("delete", _path(kind, namespace, name), "-f", "-", stdin=b'{"propagationPolicy": "Background"}')


def refuse_another_cluster(before: Mapping[str, str], now: Mapping[str, str]) -> None:
    """Contexts of different clusters often have the same name."""
    field = "uid" if before["uid"] and now["uid"] else "server"
    if before[field] != now[field]:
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
