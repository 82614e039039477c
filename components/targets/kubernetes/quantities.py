"""Kubernetes' way of writing amounts (500m, 2Gi, 1e3), and a container's limits and requests."""

import re
from decimal import Decimal

from ...spec.kubernetes import Limits
from ...spec.kubernetes_job import Requests
from .objects import Object, without_empty

_FACTORS = {
    "": Decimal(1),
    "m": Decimal("0.001"),
    **{unit: Decimal(1000) ** power for power, unit in enumerate("kMGTPE", 1)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(r"(\d+\.?\d*(?:[eE][-+]?\d{1,2})?|\.\d+)([a-zA-Z]{0,2})")


def parse(value: object) -> Decimal | None:
    found = _QUANTITY.fullmatch(str(value))
    if found is None or found[2] not in _FACTORS:
        return None
    return Decimal(found[1]) * _FACTORS[found[2]]


def size(count: int) -> str:
    """As the API server would write it back, so that a diff shows no false change."""
    for unit in ("Pi", "Ti", "Gi", "Mi", "Ki", "P", "T", "G", "M", "k"):
        if count and count % _FACTORS[unit] == 0:
            return f"{count // _FACTORS[unit]}{unit}"
    return str(count)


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
        if (parse(floors[name]) or 0) > (parse(ceiling) or 0):
            floors[name] = ceiling
    resources = without_empty({**own, "limits": ceilings, "requests": floors})
    return {**container, "resources": resources} if resources else container


def gpus(container: Object) -> int:
    limits = container.get("resources", {}).get("limits", {})
    return sum(int(parse(count) or 0) for name, count in limits.items() if "gpu" in name)


def _amounts(amounts: Requests) -> dict[str, str]:
    thousandths = max(1, round((amounts.cpu or 0) * 1000))
    cpus = f"{thousandths}m" if thousandths % 1000 else str(thousandths // 1000)
    memory = size(amounts.memory) if amounts.memory else None
    return without_empty({"cpu": cpus if amounts.cpu else None, "memory": memory})
