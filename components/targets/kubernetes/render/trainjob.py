"""A run under Kubeflow Trainer.

Retries, the scheduler and most of a pod can be set only in a runtime, so each run gets a
TrainingRuntime of its own: a copy of the selected one, which later edits cannot reach.
"""

from collections.abc import Mapping, Sequence

from ....node.pod_report import GIVE_UP
from ....spec.kubernetes_job import Initializer
from ..names import FIRST_RANK
from ..objects import Object, annotation, key, merge, without_empty
from . import pods, runtimes
from .images import ImageAccess
from .pods import Nodes

_ATTEMPT_FIELD = "metadata.annotations['jobset.sigs.k8s.io/restart-attempt']"


def private_copy(selected: Object, name: str, nodes: Nodes, restarts: int) -> Object:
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
        template["metadata"] = merge(template.get("metadata"), {"labels": nodes.labels})
    return runtime


def own_runtime(selected: Object, nodes: Nodes, restarts: int, access: ImageAccess) -> Object:
    runtime = private_copy(selected, nodes.name, nodes, restarts)
    policy = runtime["spec"]["template"]["spec"]["failurePolicy"]
    final = {"name": "giveUp", "action": "FailJobSet", "onJobFailureReasons": ["PodFailurePolicy"]}
    policy["rules"] = [final, *policy.get("rules", [])]
    trainer = runtimes.trainer_job(runtime)
    for each in runtimes.replicated_jobs(runtime):
        if each is trainer or annotation(each["template"]["spec"]["template"], FIRST_RANK):
            _run_launcher(each["template"]["spec"], nodes)
    return access.applied_to(runtime)


def _run_launcher(spec: Object, nodes: Nodes) -> None:
    """`spec` is a Job's."""
    attempt = {"name": "TRAINUP_POD_ATTEMPT", "valueFrom": {"fieldRef": {"fieldPath": _ATTEMPT_FIELD}}}
    launching = pods.with_launcher(spec["template"]["spec"], runtimes.NODE, nodes, [attempt])
    spec["template"]["spec"] = pods.spec(launching, runtimes.NODE, nodes)
    codes = {"containerName": runtimes.NODE, "operator": "In", "values": [GIVE_UP]}
    spec.setdefault("podFailurePolicy", {"rules": []})["rules"].insert(0, {"action": "FailJob", "onExitCodes": codes})


def job(runtime: Object, nodes: Nodes, procs: int, secret_names: Sequence[str], more: Object | None = None) -> Object:
    """The TrainJob for a run's own runtime. It repeats what people look for in one; `more` is for its trainer."""
    container = runtimes.node_container(runtimes.trainer_job(runtime) or {}) or {}
    trainer = {
        "image": container.get("image"),
        "command": container.get("command"),
        "resourcesPerNode": container.get("resources"),
        **(more or {}),
    }
    wanted = nodes.settings.initializer
    initializers = {
        name: _initializer(each, nodes.name, secret_names)
        for name, each in (("dataset", wanted.dataset), ("model", wanted.model))
        if each
    }
    spec = {
        "runtimeRef": {
            "apiGroup": "trainer.kubeflow.org",
            "kind": runtime["kind"],
            "name": key(runtime).name,
        },
        "trainer": without_empty({**trainer, "numNodes": nodes.count, "numProcPerNode": procs}),
        "initializer": initializers,
    }
    kind = {"apiVersion": runtimes.API_VERSION, "kind": "TrainJob"}
    patched = merge({"spec": without_empty(spec)}, nodes.settings.patch)
    return {**patched, **kind, "metadata": merge(patched.get("metadata"), nodes.metadata)}


def _initializer(settings: Initializer, run: str, secret_names: Sequence[str]) -> Object:
    return without_empty(
        {
            "storageUri": settings.storage_uri,
            "env": environment(settings.env, run, secret_names),
            "secretRef": {"name": settings.secret} if settings.secret else None,
        }
    )


def environment(plain: Mapping[str, str], secret: str, secret_names: Sequence[str]) -> list[Object]:
    return [
        *({"name": name, "value": literal(value)} for name, value in plain.items()),
        *({"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": name}}} for name in secret_names),
    ]


def literal(text: str) -> str:
    """Kubernetes expands $(NAME) in arguments and values, and reads $$ as one dollar sign."""
    return text.replace("$", "$$")
