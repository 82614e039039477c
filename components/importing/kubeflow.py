"""PyTorchJobs, TrainJobs and training runtimes, with their pods and the claims that those use."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from . import entry
from .draft import Draft, JobDraft, Json, put, size
from .fields import Fields, MisreadError, typed

# The API server fills these in, with these values.
_DEFAULTS = {
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
    "dnsPolicy": "ClusterFirst",
    "schedulerName": "default-scheduler",
}
_PORTS_OF_THE_OPERATOR = [{"containerPort": 23456, "name": "pytorchjob-port"}]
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
            remedy = "For the one that exists, use existingClaim."
            draft.note(f"{top.path} becomes a new claim if a job mounts it. {remedy}")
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
    _pod(draft, job, template.map("spec"), "pytorch", claims)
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
    _amounts(job, trainer.map("resourcesPerNode"))
    if from_elsewhere := _environment(job, trainer):
        job.set("kubernetes.podPatch.containers", [{"name": "node", "env": from_elsewhere}])
    _command(draft, job, [*trainer.texts("command"), *trainer.texts("args")], entry.Container())
    initializers = spec.map("initializer")
    for part in ("dataset", "model"):
        initializer, variables = initializers.map(part), JobDraft(part)
        if _environment(variables, initializer):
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


def _pod(draft: Draft, job: JobDraft, pod: Fields, name: str, claims: Mapping[str, Json]) -> None:
    """`name` is that of the container that trains. What has no setting of its own is kept in podPatch."""
    containers = pod.maps("containers")
    names = [each.text("name") for each in containers]
    if not containers:
        raise MisreadError(f"{pod.path} has no containers")
    main = containers[names.index(name) if name in names else 0]
    others = [{"name": its, **each.rest()} for its, each in zip(names, containers, strict=True) if each is not main]

    job.set("image", main.text("image"))
    _amounts(job, main.map("resources"))
    from_elsewhere = _environment(job, main)
    is_shared = bool(others) or "initContainers" in pod
    volumes, kept_volumes, kept_mounts = _storage(draft, job, pod, main, claims, is_shared)
    words = [_expanded(word, job.env) for word in (*main.texts("command"), *main.texts("args"))]
    _command(draft, job, words, entry.Container(main.text("workingDir"), volumes))

    job.set("kubernetes.nodeSelector", typed(pod.take("nodeSelector")))
    job.set("kubernetes.tolerations", typed(pod.take("tolerations")))
    job.set("kubernetes.serviceAccount", pod.text("serviceAccountName"))
    job.set("stopGrace", pod.count("terminationGracePeriodSeconds"))
    secrets = [*draft.target.get("pullSecrets", []), *(each.text("name") for each in pod.maps("imagePullSecrets"))]
    put(draft.target, "pullSecrets", list(dict.fromkeys(secrets)))
    pod.drop("restartPolicy")
    own = _without_defaults({**main.rest(), "env": from_elsewhere, "volumeMounts": kept_mounts})
    patched = [{"name": name, **own}] * bool(own) + others
    job.set("kubernetes.podPatch", _without_defaults({**pod.rest(), "containers": patched, "volumes": kept_volumes}))


def _command(draft: Draft, job: JobDraft, words: list[str], container: entry.Container) -> None:
    if not words or words[0].startswith("-"):
        job.set("args", words)
        draft.note(f"{job.name} runs its image's own command. Add script or command to the job.")
        return
    nodes = job.settings.get("nodes")
    entry.read(draft, job, words, container)
    job.node_rank = None
    if job.settings.get("nodes") != nodes:
        draft.note(f"the command of {job.name} has --nnodes {job.settings['nodes']}, but the job has {nodes} pods.")
        job.set("nodes", nodes)
    if any(re.search(r"\$\(\w+\)", word) for word in job.settings.get("args", [])):
        draft.note(f"nothing fills in $(NAME) in the arguments of {job.name}. Write the values, or read the variables.")


def _amounts(job: JobDraft, resources: Fields) -> None:
    limits, requests = resources.map("limits"), resources.map("requests")
    for name in dict.fromkeys([*requests.names(), *limits.names()]):
        if name in ("cpu", "memory"):
            limit, request = size(limits.text(name)), size(requests.text(name))
            job.set(f"resources.{name}", limit)
            job.set(f"kubernetes.requests.{name}", None if request == limit else request)
        elif name.endswith("/gpu"):
            job.set("resources.gpu", max(limits.count(name) or 0, requests.count(name) or 0))
            job.set("kubernetes.gpuResource", None if name == "nvidia.com/gpu" else name)


def _environment(job: JobDraft, container: Fields) -> list[Json]:
    """Returns the variables whose values come from elsewhere."""
    from_elsewhere = []
    for variable in container.maps("env"):
        if "valueFrom" in variable:
            from_elsewhere.append(variable.rest())
        else:
            job.env[variable.text("name") or ""] = _expanded(variable.text("value") or "", job.env)
    return from_elsewhere


def _expanded(text: str, env: Mapping[str, str]) -> str:
    return re.sub(r"\$\$|\$\((\w+)\)", lambda found: env.get(found[1], found[0]) if found[1] else "$", text)


def _storage(
    draft: Draft, job: JobDraft, pod: Fields, container: Fields, claims: Mapping[str, Json], is_shared: bool
) -> tuple[dict[str, str], list[Json], list[Json]]:
    """Returns the mount points of the stack's volumes, and the pod's other volumes and mounts.

    Where other containers may name the pod's volumes, all stay as they are.
    """
    declared = {volume.text("name") or "": volume for volume in pod.maps("volumes")}
    mounts = [mount.rest() for mount in container.maps("volumeMounts")]
    volumes, kept_volumes = {}, []
    for name, volume in declared.items():
        source, own = volume.rest(), [mount for mount in mounts if mount.get("name") == name]
        is_plain = len(own) == 1 and len(own[0]) == 2 and not is_shared
        path = str(own[0].get("mountPath")).rstrip("/") if is_plain else None
        claim: Any = Fields(source.get("persistentVolumeClaim"), volume.path).rest()
        if path == "/dev/shm" and "emptyDir" in source:
            job.set("resources.shm", Fields(source["emptyDir"], volume.path).take("sizeLimit"))
        elif path and list(claim) == ["claimName"]:
            settings = claims.get(str(claim["claimName"]), {"existingClaim": str(claim["claimName"])})
            volumes[path] = draft.add_volume(name, {"mount": path, **settings})
        else:
            kept_volumes.append({"name": name, **(source or {"emptyDir": {}})})
            continue
        mounts.remove(own[0])
    return volumes, kept_volumes, mounts


def _without_defaults(settings: Json) -> Json:
    ports = [
        {key: port[key] for key in port if key != "protocol"}
        for port in Fields(settings, "a container").items("ports")
        if isinstance(port, dict)
    ]
    defaults = {**_DEFAULTS, "ports": settings.get("ports") if ports == _PORTS_OF_THE_OPERATOR else None}
    return {key: value for key, value in settings.items() if value != [] and value != defaults.get(key)}
