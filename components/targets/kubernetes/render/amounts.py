"""A container's limits and requests."""

from ....spec.kubernetes import Limits
from ....spec.kubernetes_job import Requests
from .. import quantities
from ..objects import Object, without_empty


def with_amounts(container: Object, limits: Limits, requests: Requests, gpu_resource: str) -> Object:
    """The container with these amounts over its own. What is not set here stays as it was."""
    own = container.get("resources", {})
    wanted = _amounts(limits) | ({gpu_resource: str(limits.gpu)} if limits.gpu else {})
    ceilings = {**own.get("limits", {}), **wanted}
    # Requests are spelled out because a PodGroup adds up nothing else.
    floors = {**ceilings, **own.get("requests", {}), **wanted, **_amounts(requests)}
    if limits.gpu == 0 and gpu_resource in floors:
        ceilings[gpu_resource] = floors[gpu_resource] = "0"
    for name, ceiling in ceilings.items():
        if (quantities.parse(floors[name]) or 0) > (quantities.parse(ceiling) or 0):
            floors[name] = ceiling
    resources = without_empty({**own, "limits": ceilings, "requests": floors})
    return {**container, "resources": resources} if resources else container


def gpus(container: Object) -> int:
    limits = container.get("resources", {}).get("limits", {})
    return sum(int(quantities.parse(count) or 0) for name, count in limits.items() if "gpu" in name)


def _amounts(amounts: Requests) -> dict[str, str]:
    return without_empty(
        {
            "cpu": quantities.cpus(amounts.cpu) if amounts.cpu else None,
            "memory": quantities.size(amounts.memory) if amounts.memory else None,
        }
    )
