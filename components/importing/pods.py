"""A pod's settings as a job's. What has no setting of its own is kept in podPatch."""

import re
from collections.abc import Mapping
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


def read(draft: Draft, job: JobDraft, pod: Fields, name: str, claims: Mapping[str, Json]) -> None:
    """`name` is that of the container that trains."""
    containers = pod.maps("containers")
    names = [each.text("name") for each in containers]
    if not containers:
        raise MisreadError(f"{pod.path} has no containers")
    main = containers[names.index(name) if name in names else 0]
    others = [{"name": its, **each.rest()} for its, each in zip(names, containers, strict=True) if each is not main]

    job.set("image", main.text("image"))
    amounts(job, main.map("resources"))
    from_elsewhere = environment(job, main)
    volumes, kept_volumes, kept_mounts = _storage(
        draft, job, pod, main, claims, bool(others) or "initContainers" in pod
    )
    words = [_expanded(word, job.env) for word in (*main.texts("command"), *main.texts("args"))]
    command(draft, job, words, entry.Container(main.text("workingDir"), volumes))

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


def command(draft: Draft, job: JobDraft, words: list[str], container: entry.Container) -> None:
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


def amounts(job: JobDraft, resources: Fields) -> None:
    limits, requests = resources.map("limits"), resources.map("requests")
    for name in dict.fromkeys([*requests.names(), *limits.names()]):
        if name in ("cpu", "memory"):
            limit, request = size(limits.text(name)), size(requests.text(name))
            job.set(f"resources.{name}", limit)
            job.set(f"kubernetes.requests.{name}", None if request == limit else request)
        elif name.endswith("/gpu"):
            job.set("resources.gpu", max(limits.count(name) or 0, requests.count(name) or 0))
            job.set("kubernetes.gpuResource", None if name == "nvidia.com/gpu" else name)


def environment(job: JobDraft, container: Fields) -> list[Json]:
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
        path = (
            str(own[0].get("mountPath")).rstrip("/") if len(own) == 1 and len(own[0]) == 2 and not is_shared else None
        )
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
