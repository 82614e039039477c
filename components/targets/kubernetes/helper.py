"""A short-lived pod through which files on a claim are written and read."""

import io
import json
import secrets
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

from ...node.system import wait_until, without_pulumi
from . import kubectl
from .cluster import Cluster
from .kubectl import ForbiddenError, KubectlError, KubernetesError, UnreachableError
from .names import PART
from .objects import Object, dig, digest, merge, on_the_same_machines, without_empty
from .observe import pods
from .scripts import script

ROOT = "/volume"
START_SECONDS = 300
UNSCHEDULABLE_SECONDS = 120
LIFETIME_SECONDS = 24 * 3600
_TASK = "trainup/task"
_NO_SIDECAR = {"sidecar.istio.io/inject": "false"}
_PLACEMENT = ("nodeName", "priorityClassName", "imagePullSecrets")
_IDENTITY = ("runAsUser", "runAsGroup", "fsGroup", "fsGroupChangePolicy", "supplementalGroups", "seLinuxOptions")
_NOBODY = 65534

# When its input ends, `kubectl exec` can drop what is still on the way, and yet exit with 0.
# So the input stays open, and comes in frames of stated length.
_FRAME_BYTES = 4 << 20


def template(image: str, like: Object, labels: dict[str, str]) -> Object:
    """`like` is the spec of a job's pod. A claim may be bound to the machine of its first pod, so ours goes there."""
    small = {"cpu": "10m", "memory": "32Mi"}
    container = {
        "name": "files",
        "image": image,
        "command": ["sh", "-c", f"trap exit TERM; sleep {LIFETIME_SECONDS} & wait"],
        "resources": {"requests": small, "limits": {"cpu": "1", "memory": "512Mi"}},
        "volumeMounts": [{"name": "volume", "mountPath": ROOT}],
    }
    spec = {
        **_as_the_job(like),
        "containers": [container],
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
    }
    metadata = {"labels": {**labels, PART: "helper"}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _as_the_job(pod: Object) -> Object:
    main = next(filter(pods.is_main, pod.get("containers", [])), dict[str, Any]())
    security = {**pod.get("securityContext", {}), **main.get("securityContext", {})}
    return without_empty(
        {
            **{name: pod.get(name) for name in _PLACEMENT},
            **on_the_same_machines(pod, main),
            "securityContext": {name: security[name] for name in _IDENTITY if name in security},
        }
    )


@dataclass(frozen=True)
class Helper:
    cluster: Cluster
    namespace: str
    name: str

    def run(self, *command: str) -> bytes:
        return kubectl.run(self._exec(command))

    def feed(self, write: Callable[[IO[bytes]], object], *command: str) -> bytes:
        """Run a command whose standard input `write` fills."""
        words = kubectl.command(self._exec([*script("unframe"), *command], "--stdin"))
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as said:
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": output, "stderr": said}
            # A command that has ended early says why by itself.
            with suppress(BrokenPipeError), subprocess.Popen(words, env=without_pulumi(), **pipes) as process:
                assert process.stdin
                with io.BufferedWriter(_Framed(process.stdin), _FRAME_BYTES) as stream:
                    write(stream)
                process.stdin.write(b"0\n")
                process.stdin.flush()
                process.wait()
            if process.wait():
                said.seek(0)
                raise kubectl.failure(said.read().decode(errors="replace"))
            output.seek(0)
            return output.read()

    def write(self, path: str, content: bytes) -> None:
        self.feed(lambda stream: stream.write(content), *script("write"), path)

    def _exec(self, command: Sequence[str], *options: str) -> list[str]:
        return [*self.cluster.flags, "exec", *options, f"--namespace={self.namespace}", self.name, "--", *command]


class _Framed(io.RawIOBase):
    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        frame = bytes(data[:_FRAME_BYTES])
        self._pipe.write(b"%d\n%s" % (len(frame), frame))
        return len(frame)


@contextmanager
def mounted(cluster: Cluster, namespace: str, claim: str, pod: Object) -> Iterator[Helper]:
    """Run `pod`, made by `template`, with the claim at ROOT."""
    name = f"trainup-files-{secrets.token_hex(4)}"
    volume = {"name": "volume", "persistentVolumeClaim": {"claimName": claim}}
    placed = {"metadata": {"name": name, "namespace": namespace, "labels": _NO_SIDECAR}, "spec": {"volumes": [volume]}}
    _await_service_account(cluster, namespace)
    _create(cluster, merge(pod, placed))
    try:
        _await_start(cluster, namespace, name, claim)
        yield Helper(cluster, namespace, name)
    finally:
        cluster.delete("Pod", name, namespace)


def for_writing(cluster: Cluster, namespace: str, pod: Object, what: str) -> Object:
    """`pod`, marked for a task that only one `up` can have. The pod of an `up` that was killed at it is deleted."""
    mark = digest([pod["metadata"]["labels"], what], 16)
    for left in cluster.find("Pod", namespace, f"{_TASK}={mark}"):
        cluster.delete("Pod", left["metadata"]["name"], namespace)
    marked: Object = merge(pod, {"metadata": {"labels": {_TASK: mark}}})
    return marked


def _create(cluster: Cluster, pod: Object) -> None:
    """As root where the cluster allows it, since a new volume is often root's alone. Else as the job's user."""
    try:
        cluster.run("create", "-f", "-", stdin=json.dumps(merge(pod, {"spec": {"securityContext": None}})).encode())
    except UnreachableError:
        raise
    except KubectlError:
        user = dig(pod, "spec", "securityContext", "runAsUser") or _NOBODY
        whole = {"runAsNonRoot": True, "runAsUser": user, "seccompProfile": {"type": "RuntimeDefault"}}
        own = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
        restricted = {"securityContext": whole, "containers": [{"name": "files", "securityContext": own}]}
        cluster.run("create", "-f", "-", stdin=json.dumps(merge(pod, {"spec": restricted})).encode())


def _await_service_account(cluster: Cluster, namespace: str) -> None:
    """A new namespace admits no pod until a controller has given it its default account."""
    with suppress(ForbiddenError):
        wait_until(lambda: cluster.read(f"/api/v1/namespaces/{namespace}/serviceaccounts/default"), 30)


def _await_start(cluster: Cluster, namespace: str, name: str, claim: str) -> None:
    started, machine = time.monotonic(), None
    while True:
        pod = cluster.get("Pod", name, namespace) or {}
        if dig(pod, "status", "phase") == "Running":
            return
        if machine != (machine := dig(pod, "spec", "nodeName")):
            started = time.monotonic()
        waited = time.monotonic() - started
        selectors = pods.TELLING_EVENTS if waited > 5 else ()
        events = [event for fields in selectors for event in cluster.find("Event", namespace, fields=fields)]
        obstacle = pods.obstacle(pod, events)
        is_stuck = obstacle.has_lasted(waited, UNSCHEDULABLE_SECONDS) if obstacle else waited > START_SECONDS
        if is_stuck or pods.has_ended(pod):
            raise KubernetesError(
                "volumes",
                f"the pod that reaches the files on claim {claim} does not start: "
                f"{obstacle.text if obstacle else dig(pod, 'status', 'phase')}",
                "Check the claim with kubectl describe, and that target.helperImage can be pulled.",
            )
        time.sleep(0.3)
