"""What an administrator adds to a cluster: a storage provisioner, a service mesh, and users."""

import json

from tests.support import until

from . import go_programs
from .node import MIRROR

_BUSYBOX = f"{MIRROR}/library/busybox:1.37"


def _object(api, kind, name, namespace=None, **content):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": api, "kind": kind, "metadata": metadata, **content}


def add_storage(lab):
    """Rancher's real provisioner. It makes a volume only once a pod needs it.

    The default class, `shared`, allows ReadWriteMany. Returns the folder with its volumes.
    """
    folder = lab.sandbox.folder / "provisioned"
    folder.mkdir()
    helper = {"containers": [{"name": "helper", "image": _BUSYBOX}]}
    settings = {
        "config.json": json.dumps({"sharedFileSystemPath": str(folder)}),
        "helperPod.yaml": json.dumps(_object("v1", "Pod", "helper", spec=helper)),
        "setup": 'mkdir -m 777 "$VOL_DIR"',
        "teardown": 'rm -r "$VOL_DIR"',
    }
    shared = _object("storage.k8s.io/v1", "StorageClass", "shared", provisioner="rancher.io/local-path")
    shared["volumeBindingMode"] = "WaitForFirstConsumer"
    shared["metadata"]["annotations"] = {"storageclass.kubernetes.io/is-default-class": "true"}
    lab.node.apply(_object("v1", "ConfigMap", "local-path-config", "kube-system", data=settings), shared)
    command = [go_programs.binary("local-path-provisioner"), "start", "--namespace=kube-system"]
    command.append("--service-account-name=default")
    lab.sandbox.spawn("provisioner", command, env={"KUBECONFIG": str(lab.node.kubeconfig)})
    return folder


def add_gpus(lab, count):
    """Made-up ones, which the scheduler and the kubelet count. A job that holds one must not import torch."""
    node, offer = lab.node, {"nvidia.com/gpu": str(count)}
    patch = json.dumps({"status": {"capacity": offer}})
    node.kubectl("patch", "node", node.name, "--subresource=status", "--type=merge", "-p", patch)
    # The kubelet adds this, and admits no such pod before.
    until(lambda: offer.items() <= node.get("node", node.name)["status"]["allocatable"].items(), 60, interval=0.5)


def add_mesh(lab):
    """A stand-in for Istio's injector: in a namespace that asks for it, a pod gets a sidecar that never ends."""
    api, name = "admissionregistration.k8s.io/v1beta1", "sidecar"
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    unless_declined = {"key": "sidecar.istio.io/inject", "operator": "NotIn", "values": ["false"]}
    sidecar = f'Object.spec.containers{{name: "istio-proxy", image: "{_BUSYBOX}", command: ["sleep", "inf"]}}'
    patch = f'[JSONPatch{{op: "add", path: "/spec/containers/-", value: {sidecar}}}]'
    policy = {
        "matchConstraints": {
            "resourceRules": [pods],
            "namespaceSelector": {"matchLabels": {"istio-injection": "enabled"}},
            "objectSelector": {"matchExpressions": [unless_declined]},
        },
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
    }
    lab.node.apply(
        _object(api, "MutatingAdmissionPolicy", name, spec=policy),
        _object(api, "MutatingAdmissionPolicyBinding", name, spec={"policyName": name}),
    )


def add_user(lab, name, namespace, role):
    """With Kubernetes' role `edit` or `admin` in one namespace, and Kubeflow's kinds. Returns their kubeconfig."""
    trainer, kubectl = "trainer.kubeflow.org", lab.node.kubectl
    rules = [
        {"apiGroups": [trainer], "resources": ["trainjobs", "trainingruntimes"], "verbs": ["*"]},
        {"apiGroups": ["kubeflow.org"], "resources": ["pytorchjobs"], "verbs": ["*"]},
    ]
    lab.node.apply(_object("rbac.authorization.k8s.io/v1", "ClusterRole", "train", rules=rules))
    for each in (role, "train"):
        kubectl("create", "rolebinding", f"{name}-{each}", f"--clusterrole={each}", f"--user={name}", "-n", namespace)
    path = lab.sandbox.folder / f"{name}.conf"
    path.write_text(lab.node.kubeconfig_for(name))
    return path
