"""Small objects in the shape of upstream's, and a cluster that answers from a list."""

import yaml

from trainup.targets.kubernetes.names import Owner
from trainup.targets.kubernetes.objects import key
from trainup.targets.kubernetes.survey import Survey

OWNER = Owner("demo", "dev")


def named(kind, name, api="v1", namespace=None, **rest):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": api, "kind": kind, "metadata": metadata, **rest}


def deployment(name, image):
    pod = {
        "initContainers": [{"name": "init", "image": "busybox"}],
        "containers": [{"name": "manager", "image": image}],
    }
    return named("Deployment", name, "apps/v1", "kubeflow", spec={"template": {"spec": pod}})


def runtime(name, image, policy):
    pod = {"containers": [{"name": "node", "image": image}]}
    template = {
        "metadata": {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}},
        "spec": {"template": {"spec": pod}},
    }
    spec = {
        "mlPolicy": {policy: {}},
        "template": {"spec": {"replicatedJobs": [{"name": "node", "template": template}]}},
    }
    return named("ClusterTrainingRuntime", name, "trainer.kubeflow.org/v1alpha1", spec=spec)


def mpi_runtime(name, image):
    """The launcher waits for the nodes' sshd, as in Trainer 2.3."""
    made = runtime(name, image, "mpi")
    made["spec"]["mlPolicy"]["mpi"]["runLauncherAsNode"] = True
    jobset = made["spec"]["template"]["spec"]
    (launcher,) = jobset["replicatedJobs"]
    launcher.update(name="launcher", dependsOn=[{"name": "node", "status": "Ready"}])
    (container,) = launcher["template"]["spec"]["template"]["spec"]["containers"]
    container["securityContext"] = {"runAsUser": 1000}
    sshd = {"command": ["sshd"], "args": ["-f", "/home/mpiuser/.sshd_config"], "readinessProbe": {"tcpSocket": {}}}
    pod = {"containers": [{**container, **sshd}]}
    jobset["replicatedJobs"].insert(0, {"name": "node", "template": {"spec": {"template": {"spec": pod}}}})
    jobset["successPolicy"] = {"operator": "All", "targetReplicatedJobs": ["launcher"]}
    return made


MANIFESTS = {
    "trainer-manager-v2.1.0.yaml": [
        named("Namespace", "kubeflow"),
        deployment("trainer", "ghcr.io/kubeflow/trainer/trainer-controller-manager:v2.1.0"),
        deployment("jobset", "us-central1-docker.pkg.dev/k8s-staging-images/jobset/jobset:v0.10.1"),
        named("Secret", "webhook-cert", namespace="kubeflow", data={}),
        named("CustomResourceDefinition", "trainjobs.trainer.kubeflow.org", "apiextensions.k8s.io/v1"),
    ],
    "trainer-runtimes-v2.1.0.yaml": [
        runtime("torch-distributed", "pytorch/pytorch:2.7.1", "torch"),
        mpi_runtime("deepspeed-distributed", "ghcr.io/kubeflow/trainer/torchtune-trainer:v2.1.0"),
    ],
    "training-operator-v1.8.0.yaml": [deployment("operator", "kubeflow/training-operator:v1-9e52eb7")],
}


def write_manifests(folder):
    for name, objects in MANIFESTS.items():
        (folder / name).write_text(yaml.safe_dump_all(objects))


class ListedCluster:
    context = "test"

    def __init__(self, objects):
        self.objects = list(objects)

    def find(self, kind, namespace="", labels="", fields=""):
        return [each for each in self.objects if each["kind"] == kind]

    def live(self, wanted):
        return [each for each in self.objects if key(each) in map(key, wanted)]

    def read(self, path):
        return None


def surveyed(site, *objects):
    cluster = ListedCluster(objects)
    vars(site).update(cluster=cluster, survey=Survey(cluster, site.owner))
    return site
