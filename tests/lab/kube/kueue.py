"""The real Kueue, as a process beside the control plane. Its CRDs and webhooks are generated from its Go sources."""

import base64
import json

import yaml

from tests.support import until

from . import go_programs
from .node import ADDRESS

API = "kueue.x-k8s.io/v1beta2"
_PROGRAM = "kueue-v0.17.0"
_PORT = 9443
# Its integrations, each with its package under pkg/controller/jobs.
_FRAMEWORKS = {
    "batch/job": "job",
    "pod": "pod",
    "kubeflow.org/pytorchjob": "kubeflow/jobs/pytorchjob",
    "jobset.x-k8s.io/jobset": "jobset",
    "trainer.kubeflow.org/trainjob": "trainjob",
}


def start(lab):
    """After the controllers are installed, since it looks for their kinds when it starts."""
    node, folder = lab.node, lab.sandbox.folder / "kueue"
    packages = ["apis/kueue/v1beta2", "pkg/webhooks", *(f"pkg/controller/jobs/{each}" for each in _FRAMEWORKS.values())]
    objects = list(filter(None, yaml.load_all(go_programs.manifests(_PROGRAM, packages), yaml.CSafeLoader)))
    node.apply(*(each for each in objects if "webhooks" not in each))
    until(lambda: node.answers("wait", "--for=condition=Established", "crd", "--all"), 120)

    # It serves with the API server's certificate, which is for this address. The metrics' path is fixed.
    folder.mkdir()
    for ending in ("crt", "key"):
        (folder / f"tls.{ending}").symlink_to(node.pki / f"apiserver.{ending}")
    (folder / "etc/kueue/metrics").mkdir(parents=True)
    (folder / "etc/kueue/metrics/certs").symlink_to(folder)
    settings = {
        "apiVersion": f"config.{API}",
        "kind": "Configuration",
        "webhook": {"host": ADDRESS, "port": _PORT, "certDir": str(folder)},
        "metrics": {"bindAddress": "0"},
        "health": {"healthProbeBindAddress": "0"},
        "leaderElection": {"leaderElect": False},
        "internalCertManagement": {"enable": False},
        "featureGates": {"VisibilityOnDemand": False},
        "integrations": {"frameworks": list(_FRAMEWORKS)},
    }
    (folder / "config.json").write_text(json.dumps(settings))
    script = 'mount -t overlay -o "lowerdir=$1/etc:/etc" overlay /etc && exec "$2" --config="$1/config.json"'
    command = ["unshare", "--mount", "sh", "-c", script, "sh", folder, go_programs.binary(_PROGRAM)]
    lab.sandbox.spawn("kueue", command, env={"KUBECONFIG": str(node.kubeconfig)})

    authority = base64.b64encode((node.pki / "ca.crt").read_bytes()).decode()
    for configuration in (each for each in objects if "webhooks" in each):
        for hook in configuration["webhooks"]:
            url = f"https://{ADDRESS}:{_PORT}{hook['clientConfig']['service']['path']}"
            hook["clientConfig"] = {"url": url, "caBundle": authority}
        node.apply(configuration)
    (folder / "flavor.json").write_text(json.dumps(_flavor(node)))
    until(lambda: node.answers("apply", "-f", folder / "flavor.json"), 120, what="Kueue's webhook", interval=1)


def _flavor(node):
    """Kueue adds its labels and tolerations to the workloads that it admits."""
    spec = {"nodeLabels": {"kubernetes.io/hostname": node.name}, "tolerations": [{"key": "lab", "operator": "Exists"}]}
    return {"apiVersion": API, "kind": "ResourceFlavor", "metadata": {"name": "lab"}, "spec": spec}


def add_queues(lab, namespace, names, gpus):
    """A new namespace, with LocalQueues that share one ClusterQueue of the namespace's name."""
    quotas = {"cpu": "100", "memory": "100Gi", "nvidia.com/gpu": str(gpus)}
    flavor = {"name": "lab", "resources": [{"name": name, "nominalQuota": most} for name, most in quotas.items()]}
    shared = {
        "namespaceSelector": {},
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "resourceGroups": [{"coveredResources": list(quotas), "flavors": [flavor]}],
    }
    local = {"apiVersion": API, "kind": "LocalQueue", "spec": {"clusterQueue": namespace}}
    lab.node.kubectl("create", "namespace", namespace)
    lab.node.apply(
        {"apiVersion": API, "kind": "ClusterQueue", "metadata": {"name": namespace}, "spec": shared},
        *({**local, "metadata": {"name": name, "namespace": namespace}} for name in names),
    )
