"""A run's TrainJob or PyTorchJob.

Under Trainer, retries, the scheduler and most of a pod can be set only in a runtime, so each run gets a
TrainingRuntime of its own: a copy of the selected one, which later edits cannot reach.
"""

from collections.abc import Mapping, Sequence

from ....node.pod_files import GIVE_UP
from ..names import FIRST_RANK
from ..objects import Object, annotation, containers, digest, key, merge, without_empty
from . import pods, runtimes
from .pods import Nodes
from .volumes import Mount

TORCHTUNE_COMMAND = ("tune", "run")
_WORKSPACE_VOLUME = "initializer"
_PYTORCH = "pytorch"
_ATTEMPT_FIELD = "metadata.annotations['jobset.sigs.k8s.io/restart-attempt']"


def _private_copy(selected: Object, name: str, nodes: Nodes, restarts: int) -> Object:
    runtime = runtimes.renamed(selected, name)
    runtime["kind"] = "TrainingRuntime"
    origin = {"name": name, "annotations": {"trainup/runtime": key(selected).name}}
    runtime["metadata"] = merge(runtime["metadata"], {**nodes.metadata, **origin})
    runtimes.restart_as_a_group(runtime, restarts)
    if nodes.settings.queue:
        runtimes.set_queue(runtime, nodes.settings.queue)
    runtime["spec"]["template"]["spec"].pop("ttlSecondsAfterFinished", None)
    for each in runtimes.replicated_jobs(runtime):
        template = each["template"]["spec"]["template"]
        template["metadata"] = pods.metadata(template.get("metadata"), nodes.labels)
    return runtime


def own_runtime(selected: Object, nodes: Nodes, restarts: int) -> Object:
    runtime = _private_copy(selected, nodes.name, nodes, restarts)
    policy = runtime["spec"]["template"]["spec"]["failurePolicy"]
    final = {"name": "giveUp", "action": "FailJobSet", "onJobFailureReasons": ["PodFailurePolicy"]}
    policy["rules"] = [final, *policy.get("rules", [])]
    trainer = runtimes.trainer_job(runtime)
    for each in runtimes.replicated_jobs(runtime):
        if each is trainer or annotation(each["template"]["spec"]["template"], FIRST_RANK):
            _run_launcher(each["template"]["spec"], nodes)
    return runtime


def _run_launcher(spec: Object, nodes: Nodes) -> None:
    """`spec` is a Job's."""
    attempt = {"name": "TRAINUP_POD_ATTEMPT", "valueFrom": {"fieldRef": {"fieldPath": _ATTEMPT_FIELD}}}
    launching = pods.with_launcher(spec["template"]["spec"], runtimes.NODE, nodes, [attempt])
    spec["template"]["spec"] = pods.spec(launching, runtimes.NODE, nodes)
    codes = {"containerName": runtimes.NODE, "operator": "In", "values": [GIVE_UP]}
    spec.setdefault("podFailurePolicy", {"rules": []})["rules"].insert(0, {"action": "FailJob", "onExitCodes": codes})


def train_job(
    runtime: Object, nodes: Nodes, procs: int, secret_names: Sequence[str], more: Object | None = None
) -> Object:
    """The TrainJob for a run's own runtime. It repeats what people look for in one; `more` is for its trainer."""
    container = runtimes.node_container(runtimes.trainer_job(runtime) or {}) or {}
    trainer = {
        "image": container.get("image"),
        "command": container.get("command"),
        "resourcesPerNode": container.get("resources"),
        **(more or {}),
    }
    initializers = {}
    for name in ("dataset", "model"):
        if each := getattr(nodes.settings.initializer, name):
            env = environment(each.env, nodes.name, secret_names)
            secret = {"name": each.secret} if each.secret else None
            initializers[name] = without_empty({"storageUri": each.storage_uri, "env": env, "secretRef": secret})
    spec = {
        "runtimeRef": {
            "apiGroup": "trainer.kubeflow.org",
            "kind": runtime["kind"],
            "name": key(runtime).name,
        },
        "trainer": without_empty({**trainer, "numNodes": nodes.job.nodes, "numProcPerNode": procs}),
        "initializer": initializers,
    }
    return nodes.workload(runtimes.API_VERSION, "TrainJob", without_empty(spec))


def environment(plain: Mapping[str, str], secret: str, secret_names: Sequence[str]) -> list[Object]:
    return [
        *({"name": name, "value": literal(value)} for name, value in plain.items()),
        *({"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": name}}} for name in secret_names),
    ]


def literal(text: str) -> str:
    """Kubernetes expands $(NAME) in arguments and values, and reads $$ as one dollar sign."""
    return text.replace("$", "$$")


def torchtune_runtime(selected: Object, nodes: Nodes, restarts: int, workspace: tuple[Mount, str]) -> Object:
    """Trainer builds torchtune's command, so it has no launcher of ours.

    `workspace`, a volume and a folder on it, takes the place of the claim that the stock runtimes want.
    """
    mount, folder = workspace
    # Trainer reads the model from a name of three parts, such as torchtune-qwen2.5-1.5b.
    name = f"run{digest(nodes.name, 10)}-{key(selected).name.partition('-')[2]}".rstrip("-")
    runtime = _private_copy(selected, name, nodes, restarts)
    runtime["spec"]["template"]["spec"].pop("volumeClaimPolicies", None)
    for job in runtimes.replicated_jobs(runtime):
        template = job["template"]["spec"]["template"]
        pod = template["spec"]
        pod["volumes"] = [each for each in pod.get("volumes", []) if each["name"] != _WORKSPACE_VOLUME]
        for each in _mounts(pod):
            if each["name"] == _WORKSPACE_VOLUME:
                each["subPath"] = folder
        if runtimes.node_container(job):
            template["spec"] = pods.spec(pod, runtimes.NODE, nodes)
        else:
            placement = pods.placement(nodes.settings, nodes.job.hosts)
            template["spec"] = merge(pod, {**placement, "volumes": [mount.source]})
        # Trainer 2.3 insists on the workspace's name, and a pod cannot always have one claim under two.
        for each in [*template["spec"]["volumes"], *_mounts(template["spec"])]:
            if each["name"] == mount.name:
                each["name"] = _WORKSPACE_VOLUME
    return runtime


def _mounts(pod: Object) -> list[Object]:
    return [each for container in containers(pod) for each in container.get("volumeMounts", [])]


def torchtune_trainer(run: str, words: Sequence[str], env: Mapping[str, str], secret_names: Sequence[str]) -> Object:
    variables = environment(env, run, secret_names)
    return {"command": list(TORCHTUNE_COMMAND), "args": [literal(each) for each in words], "env": variables}


def pytorch_job(nodes: Nodes, procs: int, *, replace_pods: bool) -> Object:
    """One master, and the other nodes as workers."""
    launching = pods.with_launcher({"containers": [{"name": _PYTORCH}]}, _PYTORCH, nodes, [])
    template = {"metadata": pods.metadata(None, nodes.labels), "spec": pods.spec(launching, _PYTORCH, nodes)}
    # With ExitCode the operator replaces a pod that a signal ended, and the launchers then restart the group.
    # Any other exit is final.
    roles = {
        role: {"replicas": count, "restartPolicy": "ExitCode" if replace_pods else "Never", "template": template}
        for role, count in (("Master", 1), ("Worker", nodes.job.nodes - 1))
        if count
    }
    queue = nodes.settings.queue
    policy = {"cleanPodPolicy": "Running", "schedulingPolicy": {"queue": queue} if queue else None}
    spec = {"nprocPerNode": str(procs), "runPolicy": without_empty(policy), "pytorchReplicaSpecs": roles}
    return nodes.workload("kubeflow.org/v1", "PyTorchJob", spec)
