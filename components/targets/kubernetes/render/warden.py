"""The warden of a run that has restarts: a small Job that runs node/warden.py, with an account of its own.

The run's own pods get no rights, and could not do it anyway: a restart deletes them all.
"""

from collections.abc import Collection

from ....node.pod_files import DELIVERY
from ..names import OWNER, PART, RUN, of_runs
from ..objects import Object, label, merge, on_the_same_machines, pod_specs, without_empty
from . import pods, runtimes
from .pods import Nodes

WARDEN = "trainup/warden"
"""A label of the warden's pods, and an annotation on a workload that is meant to have one."""
_RBAC = "rbac.authorization.k8s.io"
_PART = "warden"
_PROGRAM = f"import sys; sys.path.insert(0, '{DELIVERY}/trainup.pyz'); from trainup_node.{{}} import main; main()"
_TAINTS = ("node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready")
_LEAVES_A_LOST_MACHINE_AFTER = 10
# So that the run fits every quota and machine that it would fit alone.
_NOTHING = {"cpu": "0", "memory": "0"}


def selector(runs: Collection[str]) -> str:
    return f"{of_runs(runs)},{PART}={_PART}"


def is_part(item: Object) -> bool:
    return label(item, PART) == _PART


def marked(metadata: Object) -> Object:
    found: Object = merge(metadata, {"labels": {PART: _PART}})
    return found


def guarded(nodes: Nodes, workload: Object, support: list[Object]) -> tuple[Object, list[Object]]:
    """The workload and its support, with a warden. The warden's Job comes last."""
    name = f"{nodes.name}-{_PART}"
    metadata = marked({**nodes.metadata, "name": name})
    group, plural = workload["apiVersion"].partition("/")[0], f"{workload['kind'].lower()}s"
    rules: list[Object] = [
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "delete"]},
        {"apiGroups": [group], "resources": [plural], "resourceNames": [nodes.name], "verbs": ["get"]},
    ]
    if jobs := [
        f"{nodes.name}-{job['name']}-{index}"
        for each in support
        for job in runtimes.replicated_jobs(each)
        for index in range(job.get("replicas", 1))
    ]:
        rules.append({"apiGroups": ["batch"], "resources": ["jobs"], "resourceNames": jobs, "verbs": ["get", "patch"]})
    path = f"/apis/{workload['apiVersion']}/namespaces/{nodes.namespace}/{plural}/{nodes.name}"
    arguments = [nodes.namespace, path, f"{RUN}={nodes.name}", f"{WARDEN}={nodes.name}"]
    spec = pod(name, nodes.delivery[0], [*support, workload], "warden", *arguments)
    objects = with_an_account(metadata, rules, nodes.name, spec)
    return merge(workload, {"metadata": {"annotations": {WARDEN: name}}}), [*support, *objects]


def with_an_account(metadata: Object, rules: list[Object], mark: str, spec: Object) -> list[Object]:
    """A Job, after what gives it those rights."""
    name = metadata["name"]
    # Without the run's labels, by which its nodes are counted.
    template = {"metadata": pods.metadata(None, {OWNER: metadata["labels"][OWNER], WARDEN: mark}), "spec": spec}
    account = {"kind": "ServiceAccount", "name": name, "namespace": metadata["namespace"]}
    binding = {"subjects": [account], "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": name}}
    parts: list[tuple[str, str, Object]] = [
        ("v1", "ServiceAccount", {}),
        (f"{_RBAC}/v1", "Role", {"rules": rules}),
        (f"{_RBAC}/v1", "RoleBinding", binding),
        # Each eviction counts as a failure.
        ("batch/v1", "Job", {"spec": {"backoffLimit": 1000, "ttlSecondsAfterFinished": 0, "template": template}}),
    ]
    return [{"apiVersion": api, "kind": kind, "metadata": metadata, **content} for api, kind, content in parts]


def pod(account: str, carrier: str, objects: list[Object], module: str, *arguments: str) -> Object:
    """Admitted and placed like a node's pod. That image has Python, and those machines pull it anyway."""
    of_node, main = next(
        (spec, each)
        for spec in pod_specs(objects)
        for each in spec["containers"]
        if any(mount["name"] == "trainup-shm" for mount in each.get("volumeMounts", []))
    )
    container = {
        **{field: main.get(field) for field in ("image", "imagePullPolicy", "securityContext")},
        "name": _PART,
        "command": ["python3", "-c", _PROGRAM.format(module), *arguments],
        # CUDA images ask for all of a machine's GPUs.
        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
        "resources": {"requests": _NOTHING, "limits": _NOTHING},
        "volumeMounts": [{"name": "delivery", "mountPath": DELIVERY}],
    }
    patience = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": _LEAVES_A_LOST_MACHINE_AFTER}
    placed = on_the_same_machines(of_node, main)
    whole = {
        **{field: of_node.get(field) for field in ("imagePullSecrets", "securityContext")},
        **placed,
        # The first toleration that matches a taint decides.
        "tolerations": [*({"key": taint, **patience} for taint in _TAINTS), *placed["tolerations"]],
        "serviceAccountName": account,
        "restartPolicy": "OnFailure",
        "terminationGracePeriodSeconds": 1,
        "containers": [without_empty(container)],
        "volumes": [{"name": "delivery", "configMap": {"name": carrier}}],
    }
    return without_empty(whole)
