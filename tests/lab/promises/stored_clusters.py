"""Takes a stack's objects out of the lab's cluster, and puts them into another, where no controller runs.

Upstream's manifests are not copied into this project: of their objects, only what trainup has changed is stored.
"""

import json

from .. import kube

MANIFESTS = {
    "operator": ["training-operator-v1.8.0.yaml"],
    "trainer": ["trainer-manager-v2.1.0.yaml", "trainer-runtimes-v2.1.0.yaml"],
}
_AS_UPSTREAM = "@UPSTREAM@"
_DEFINITION = "CustomResourceDefinition"


def values(lab) -> dict[str, str]:
    uid = lab.node.get("namespace", "kube-system")["metadata"]["uid"]
    return {"CLUSTER": uid, "LAB": str(lab.sandbox.folder)}


def _upstream(kind) -> dict:
    return {_key(each): each for name in MANIFESTS[kind] for each in kube.upstream(name)}


def _key(item):
    return item["kind"], item["metadata"]["name"]


def _objects_in_state(entries):
    return [each["resource"] for each in entries if each.get("resource", {}).get("type", "").startswith("kubernetes:")]


def _beside(ours, theirs, transform):
    """`ours`, with `transform(part, upstream's part)` applied from the top down."""
    ours = transform(ours, theirs)
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return {key: _beside(value, theirs.get(key), transform) for key, value in ours.items()}
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        return [_beside(*pair, transform) for pair in zip(ours, theirs, strict=True)]
    return ours


def _shorten(ours, theirs):
    return _AS_UPSTREAM if ours == theirs and isinstance(ours, dict | list) else ours


def _fill_in(ours, theirs):
    return theirs if ours == _AS_UPSTREAM else ours


def take(lab, kind, entries) -> list[dict]:
    upstream = _upstream(kind)
    for resource in _objects_in_state(entries):
        resource["inputs"] = _beside(resource["inputs"], upstream.get(_key(resource["inputs"])), _shorten)
        # The rest repeats the cluster's object, and is read from the cluster again.
        resource["outputs"] = {key: resource["outputs"][key] for key in ("__fieldManager", "__initialApiVersion")}
    records = lab.node.get("configmaps", "--all-namespaces", "--selector=trainup/part=record")["items"]
    definitions = lab.node.get("crd", "--selector=trainup/owner")["items"]
    return [
        *({"definition": _marks(each)} for each in definitions),
        *({"record": each | {"metadata": _marks(each)}} for each in records),
    ]


def _marks(item):
    return {
        key: value for key, value in item["metadata"].items() if key in ("name", "namespace", "labels", "annotations")
    }


def put(lab, kind, entries) -> None:
    """Also completes the entries."""
    upstream, node = _upstream(kind), lab.node
    marks = [each["definition"] for each in entries if "definition" in each]
    node.apply(*(upstream[_DEFINITION, each["name"]] | {"metadata": each} for each in marks))
    node.kubectl("wait", "--for=condition=Established", "crd", "--all")
    resources = sorted(_objects_in_state(entries), key=lambda each: each["inputs"]["kind"] != "Namespace")
    for resource in resources:
        resource["inputs"] = _beside(resource["inputs"], upstream.get(_key(resource["inputs"])), _fill_in)
    # With no controller to answer them, webhooks would refuse everything.
    objects = [
        {key: value for key, value in _revealed(each["inputs"]).items() if key != "webhooks"} for each in resources
    ]
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    applied = json.loads(node.kubectl("apply", "--server-side", "--output=json", "--filename=-", input=listed))
    for resource, live in zip(resources, applied["items"], strict=True):
        resource["outputs"] |= {**live, "__inputs": resource["inputs"]}
    node.apply(*(each["record"] for each in entries if "record" in each))


def _revealed(inputs):
    return {
        key: json.loads(value["plaintext"]) if isinstance(value, dict) and "plaintext" in value else value
        for key, value in inputs.items()
    }
