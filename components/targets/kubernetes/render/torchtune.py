"""A run of a torchtune runtime. Trainer builds its command, so it has no launcher of ours."""

from collections.abc import Mapping, Sequence

from ..objects import Object, containers, digest, key, merge
from . import pods, runtimes, trainjob
from .images import ImageAccess
from .pods import Nodes
from .volumes import Mount

COMMAND = ("tune", "run")
_WORKSPACE_VOLUME = "initializer"


def own_runtime(
    selected: Object, nodes: Nodes, restarts: int, workspace: tuple[Mount, str], access: ImageAccess
) -> Object:
    """`workspace`, a volume and a folder on it, takes the place of the claim that the stock runtimes want."""
    mount, folder = workspace
    # Trainer reads the model from a name of three parts, such as torchtune-qwen2.5-1.5b.
    name = f"run{digest(nodes.name, 10)}-{key(selected).name.partition('-')[2]}".rstrip("-")
    runtime = trainjob.private_copy(selected, name, nodes, restarts)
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
            template["spec"] = merge(pod, {**pods.placement(nodes.settings, nodes.hosts), "volumes": [mount.source]})
        # Trainer 2.3 insists on the workspace's name, and a pod cannot always have one claim under two.
        for each in [*template["spec"]["volumes"], *_mounts(template["spec"])]:
            if each["name"] == mount.name:
                each["name"] = _WORKSPACE_VOLUME
    return access.applied_to(runtime)


def _mounts(pod: Object) -> list[Object]:
    return [each for container in containers(pod) for each in container.get("volumeMounts", [])]


def job(
    runtime: Object, nodes: Nodes, procs: int, words: Sequence[str], env: Mapping[str, str], secret_names: Sequence[str]
) -> Object:
    trainer = {
        "command": list(COMMAND),
        "args": [trainjob.literal(each) for each in words],
        "env": trainjob.environment(env, nodes.name, secret_names),
    }
    return trainjob.job(runtime, nodes, procs, secret_names, trainer)
