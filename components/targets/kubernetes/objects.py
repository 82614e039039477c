"""Kubernetes objects as plain data: finding things in them, and merging patches into them."""

import base64
import copy
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ...node.system import fingerprint

Object = dict[str, Any]


class Key(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}".replace(" /", " ")


def key(item: Object) -> Key:
    return Key(item["kind"], item["metadata"].get("namespace", ""), item["metadata"]["name"])


def new(kind: str, name: str, namespace: str = "", api: str = "v1", **content: Any) -> Object:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": api, "kind": kind, "metadata": metadata, **content}


def secret(name: str, namespace: str, values: Mapping[str, str], **more: Any) -> Object:
    data = {field: base64.b64encode(value.encode()).decode() for field, value in values.items()}
    return new("Secret", name, namespace, **more, data=data)


def dig(item: Any, *path: str) -> Any:
    """The value at a path, or None where the path ends early."""
    for step in path:
        item = item.get(step) if isinstance(item, Mapping) else None
    return item


def label(item: Object | None, name: str) -> str | None:
    value: str | None = dig(item, "metadata", "labels", name)
    return value


def annotation(item: Object | None, name: str) -> str | None:
    value: str | None = dig(item, "metadata", "annotations", name)
    return value


def condition(item: Object | None, *types: str, status: str = "True") -> Object | None:
    conditions = dig(item, "status", "conditions") or []
    return next((each for each in conditions if each["type"] in types and each["status"] == status), None)


def without_empty(item: Object) -> Object:
    return {name: value for name, value in item.items() if value not in (None, {}, [])}


def digest(value: object, length: int) -> str:
    return fingerprint(value)[:length]


def pod_specs(item: Any) -> Iterator[Object]:
    """Every pod specification in an object, however deep its template lies."""
    if isinstance(item, list):
        for each in item:
            yield from pod_specs(each)
    elif isinstance(item, dict) and item.get("kind") != "CustomResourceDefinition":
        if isinstance(item.get("containers"), list):
            yield item
        else:
            yield from pod_specs(list(item.values()))


def containers(item: Any) -> Iterator[Object]:
    for pod in pod_specs(item):
        yield from [*pod.get("initContainers", []), *pod["containers"]]


def image_users(objects: list[Object]) -> Iterator[Object]:
    """Containers, and a TrainJob's `trainer`, which names the image once more."""
    trainers = [dig(each, "spec", "trainer") for each in objects]
    return (each for each in (*trainers, *containers(objects)) if each and each.get("image"))


def merge(base: Any, patch: Any, *, keep_nulls: bool = False) -> Any:
    """`patch` over `base`: maps merge, null removes, and lists of named things merge by name.

    `keep_nulls` is for joining two patches.
    """
    if isinstance(patch, Mapping):
        merged = copy.deepcopy(dict(base)) if isinstance(base, Mapping) else {}
        for name, value in patch.items():
            if value is None and not keep_nulls:
                merged.pop(name, None)
            else:
                merged[name] = merge(merged.get(name), value, keep_nulls=keep_nulls)
        return merged
    if isinstance(base, list) and isinstance(patch, list) and patch:
        # One volume may be mounted at several paths, so mounts go by path.
        for field in ("mountPath", "name"):
            if all(isinstance(each, Mapping) and field in each for each in [*base, *patch]):
                by_name = {each[field]: copy.deepcopy(each) for each in base}
                for each in patch:
                    by_name[each[field]] = merge(by_name.get(each[field]), each, keep_nulls=keep_nulls)
                return list(by_name.values())
    return copy.deepcopy(patch)


def on_the_same_machines(pod: Object, main: Object) -> Object:
    """For a pod without GPUs that goes where `pod` does. Clusters add tolerations for what a container asks for."""
    devices = [name for name in dig(main, "resources", "limits") or () if "/" in name]
    implied = [{"key": name, "operator": "Exists", "effect": "NoSchedule"} for name in devices]
    return {
        "nodeSelector": pod.get("nodeSelector"),
        "affinity": without_empty({"nodeAffinity": dig(pod, "affinity", "nodeAffinity")}),
        "tolerations": [*pod.get("tolerations", []), *implied],
    }
