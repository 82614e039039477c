"""PyTorchJobs, TrainJobs, training runtimes, and the claims that they use."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from . import entry, pods
from .draft import Draft, JobDraft, Json, put, size
from .fields import Fields, MisreadError, typed

_ADDED_BY_THE_CLUSTER = ("uid", "resourceVersion", "generation", "creationTimestamp", "finalizers", "managedFields")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def flattened(documents: Sequence[Json]) -> Iterator[Json]:
    for document in documents:
        if str(document.get("kind")).endswith("List"):
            yield from flattened([item for item in Fields(document, "List").items("items") if isinstance(item, dict)])
        else:
            yield document


def claims_in(documents: Sequence[Json]) -> dict[str, Json]:
    """As a volume's settings. One that was read from a cluster exists there."""
    claims = {}
    for document in (each for each in documents if each.get("kind") == "PersistentVolumeClaim"):
        top = Fields(document, "PersistentVolumeClaim")
        metadata, spec, settings = top.map("metadata"), top.map("spec"), dict[str, Any]()
        name = metadata.text("name") or ""
        if "uid" in metadata or "volumeName" in spec or "selector" in spec:
            settings["existingClaim"] = name
        else:
            put(settings, "size", size(spec.map("resources").map("requests").text("storage")))
            put(settings, "storageClass", spec.text("storageClassName") or None)
            modes = spec.texts("accessModes")
            put(settings, "accessMode", None if "ReadWriteMany" in modes else next(iter(modes), None))
        claims[name] = settings
    return claims


def read(draft: Draft, document: Json, claims: Mapping[str, Json]) -> None:
    kind = str(document.get("kind"))
    name = Fields(document.get("metadata"), f"{kind}.metadata").text("name") or ""
    top = Fields(document, f"{kind} {name}")
    if kind == "PersistentVolumeClaim":
        if "existingClaim" not in claims[name]:
            draft.note(
                f"{top.path} becomes a new claim if a job mounts it. For the one that exists, use existingClaim."
            )
        return
    if kind not in ("PyTorchJob", "TrainJob", "ClusterTrainingRuntime", "TrainingRuntime"):
        draft.note(f"{top.path} is not carried over{'; it holds credentials' if kind == 'Secret' else ''}.")
        return
    top.drop("apiVersion", "kind", "status")
    metadata = top.map("metadata")
    metadata.drop("name", "generateName", "selfLink", *_ADDED_BY_THE_CLUSTER)
    metadata.map("annotations").drop(_LAST_APPLIED)
    draft.target = {"kind": "kubernetes"} | draft.target
    if (namespace := metadata.text("namespace")) and draft.target.setdefault("namespace", namespace) != namespace:
        draft.note(f"{top.path} is in the namespace {namespace}, but a stack has only one.")
    if kind.endswith("Runtime"):
        _runtime(draft, name, top, metadata)
    else:
        job = JobDraft(name)
        (_pytorch_job if kind == "PyTorchJob" else _train_job)(draft, job, top.map("spec"), claims)
        draft.add_job(job)
    draft.note_left_over(top)


def _runtime(draft: Draft, name: str, top: Fields, metadata: Fields) -> None:
    spec = top.map("spec").rest()
    runtime = {"spec": draft.without_credentials(spec, top.path)}
    put(runtime, "patch.metadata.labels", metadata.map("labels").rest())
    draft.target.setdefault("trainer", {"version": "v2.1.0"}).setdefault("runtimes", {})[name] = runtime
    if "volcano" in Fields(spec.get("podGroupPolicy"), f"{top.path}.spec.podGroupPolicy").names():
        draft.target.setdefault("volcano", {"version": "v1.13.1"})


def _suspended(job: JobDraft, fields: Fields) -> None:
    if typed(fields.take("suspend")) is True:
        job.set("enabled", False)


def _procs(job: JobDraft, written: str | None) -> None:
    job.procs = int(written) if written and written.isdecimal() else "auto"
    job.set("procsPerNode", job.procs)


def _pytorch_job(draft: Draft, job: JobDraft, spec: Fields, claims: Mapping[str, Json]) -> None:
    operator = draft.target.setdefault("operator", {"version": "v1.8.0"})
    roles = spec.map("pytorchReplicaSpecs")
    groups = [roles.map(role) for role in sorted(roles.names())]
    if not groups:
        raise MisreadError(f"{roles.path} is missing")
    counts = [1 if (count := group.count("replicas")) is None else count for group in groups]
    templates = [group.take("template") for group in groups]
    job.set("nodes", sum(counts))
    _procs(job, spec.text("nprocPerNode"))
    for group, template in zip(groups, templates, strict=True):
        if group.text("restartPolicy") not in (None, "Never"):
            draft.note(f"{job.name}: restartPolicy is not carried over. `restarts` restarts the whole group.")
        for path in _differences(typed(templates[0]), typed(template), f"{group.path}.template"):
            draft.note(f"{path} differs from that of {groups[0].path.rpartition('.')[2]}, which all nodes get.")
    policy = spec.map("runPolicy")
    policy.drop("cleanPodPolicy")
    _suspended(job, policy)
    job.set("restarts", policy.count("backoffLimit"))
    job.set("timeout", policy.count("activeDeadlineSeconds"))
    if queue := policy.map("schedulingPolicy").text("queue"):
        job.set("kubernetes.queue", queue)
        operator["gang"] = True
        draft.target.setdefault("volcano", {"version": "v1.13.1"})
    template = Fields(templates[0], f"{groups[0].path}.template")
    pods.read(draft, job, template.map("spec"), "pytorch", claims)
    job.set("kubernetes.controller", "operator")
    draft.note_left_over(template)


def _train_job(draft: Draft, job: JobDraft, spec: Fields, _claims: Mapping[str, Json]) -> None:
    draft.target.setdefault("trainer", {"version": "v2.1.0"})
    spec.drop("managedBy")
    _suspended(job, spec)
    reference, trainer = spec.map("runtimeRef"), spec.map("trainer")
    reference.drop("apiGroup", "kind")
    job.set("kubernetes.runtime", reference.text("name"))
    job.set("image", trainer.text("image"))
    job.set("nodes", trainer.count("numNodes") or 1)
    _procs(job, trainer.text("numProcPerNode"))
    pods.amounts(job, trainer.map("resourcesPerNode"))
    if from_elsewhere := pods.environment(job, trainer):
        job.set("kubernetes.podPatch.containers", [{"name": "node", "env": from_elsewhere}])
    pods.command(draft, job, [*trainer.texts("command"), *trainer.texts("args")], entry.Container())
    initializers = spec.map("initializer")
    for part in ("dataset", "model"):
        initializer, variables = initializers.map(part), JobDraft(part)
        if pods.environment(variables, initializer):
            draft.note(f"{initializer.path}.env: valueFrom is not carried over.")
        job.set(f"kubernetes.initializer.{part}.storageUri", initializer.text("storageUri"))
        job.set(f"kubernetes.initializer.{part}.secret", initializer.map("secretRef").text("name"))
        job.set(f"kubernetes.initializer.{part}.env", variables.env)
    job.set("kubernetes.patch.spec", spec.rest())


def _differences(first: Any, second: Any, path: str) -> Iterator[str]:
    if isinstance(first, dict) and isinstance(second, dict):
        for key in first | second:
            yield from _differences(first.get(key), second.get(key), f"{path}.{key}")
    elif isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        for index, pair in enumerate(zip(first, second, strict=True)):
            yield from _differences(*pair, f"{path}[{index}]")
    elif first != second and not path.endswith(".ports"):
        yield path
