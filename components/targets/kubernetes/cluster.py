"""Talks to a cluster through the user's kubectl, so that every kind of login works."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from .errors import ForbiddenError, KubectlError, KubernetesError, NotFoundError, UnreachableError
from .objects import Object, dig

REQUEST_SECONDS = 60
_UNREACHABLE = (
    "unable to connect to the server",
    "connection to the server",
    "connection refused",
    "deadline exceeded",
    "timeout exceeded",
    "i/o timeout",
    "serviceunavailable",
)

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


def kubectl_command(words: Sequence[str]) -> list[str]:
    if (program := shutil.which("kubectl")) is None:
        raise KubernetesError(
            "target.kind",
            "kubernetes needs kubectl, and none is on PATH.",
            "Install it: https://kubernetes.io/docs/tasks/tools/",
        )
    return [program, *words]


def kubectl_environment() -> dict[str, str]:
    """Login plugins run under kubectl, and have no business with the stack's secrets."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PULUMI_")}


def run_kubectl(words: Sequence[str], stdin: bytes = b"") -> bytes:
    done = subprocess.run(kubectl_command(words), input=stdin, capture_output=True, env=kubectl_environment())
    if done.returncode:
        raise failure(done.stderr.decode(errors="replace"))
    return done.stdout


def until(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.3)
    return True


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


def _path(kind: str, namespace: str = "", name: str = "") -> str:
    api, plural = _COLLECTIONS[kind]
    parts = [api, *(["namespaces", namespace] if namespace else []), plural, name]
    return "/" + "/".join(part for part in parts if part)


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
        return run_kubectl(timed, stdin).decode(errors="replace")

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
        return {"uid": uid or "", "server": self.run("config", "view", "--minify", "-ojsonpath={..cluster.server}")}

    def read(self, path: str) -> Object | None:
        try:
            found: Object = json.loads(self.run("get", "--raw", path))
        except NotFoundError:
            return None
        return found

    def get(self, kind: str, name: str, namespace: str = "") -> Object | None:
        return self.read(_path(kind, namespace, name))

    def find(self, kind: str, namespace: str = "", labels: str = "", fields: str = "") -> list[Object]:
        query = f"?labelSelector={quote(labels)}&fieldSelector={quote(fields)}"
        found = self.read(_path(kind, namespace) + query) or {}
        return [{"apiVersion": found["apiVersion"], "kind": kind, **item} for item in found.get("items") or []]

    def live(self, objects: Sequence[Object]) -> list[Object]:
        """The cluster's copies of those of the objects that exist."""
        if not objects:
            return []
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

    def apply(self, objects: Iterable[Object], *options: str) -> None:
        manner = ["--server-side", "--force-conflicts", "--field-manager=trainup", *options]
        self.run("apply", *manner, "-f", "-", stdin=_listing(objects))

    def patch(self, kind: str, name: str, namespace: str, patch: Object) -> None:
        place = [f"--namespace={namespace}"] if namespace else []
        self.run(
            "patch",
            _resource(kind),
            name,
            *place,
            "--type=merge",
            "--patch-file=/dev/stdin",
            stdin=json.dumps(patch).encode(),
        )

    def annotate(self, kind: str, name: str, namespace: str, values: dict[str, str]) -> None:
        self.patch(kind, name, namespace, {"metadata": {"annotations": values}})

    def delete(self, kind: str, name: str, namespace: str = "") -> None:
        """Ask for a deletion, and leave what the object owns to the garbage collector."""
        options = json.dumps({"propagationPolicy": "Background"}).encode()
        try:
            self.run("delete", "--raw", _path(kind, namespace, name), "-f", "-", stdin=options)
        except NotFoundError:
            return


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
