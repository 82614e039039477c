"""What a pod asks for, which nodes may take it, and how many like it they have room for."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal

from . import quantities
from .objects import Object, condition, dig, key

Amounts = Mapping[str, Decimal]


def amounts(written: Mapping[str, object] | None) -> dict[str, Decimal]:
    return {name: quantities.parse(value) or Decimal(0) for name, value in (written or {}).items()}


def requests(pod: Object) -> dict[str, Decimal]:
    """Of a pod's spec. A limit stands for a request that is left out, and init containers run one at a time."""

    def of(container: Object) -> dict[str, Decimal]:
        return amounts(dig(container, "resources", "limits")) | amounts(dig(container, "resources", "requests"))

    total: dict[str, Decimal] = defaultdict(Decimal, pods=Decimal(1))
    for container in pod["containers"]:
        for name, amount in of(container).items():
            total[name] += amount
    for container in pod.get("initContainers") or ():
        for name, amount in of(container).items():
            total[name] = max(total[name], amount)
    return {name: amount for name, amount in total.items() if amount}


def barrier(pod: Object, node: Object) -> str | None:
    """Why the pod may not go there, however empty the node is."""
    if not condition(node, "Ready"):
        return "not ready"
    if dig(node, "spec", "unschedulable"):
        return "cordoned"
    if why := unselected(pod, node):
        return why
    for taint in dig(node, "spec", "taints") or ():
        tolerated = any(_tolerates(each, taint) for each in pod.get("tolerations") or ())
        if taint["effect"] != "PreferNoSchedule" and not tolerated:
            return f"tainted {taint['key']}"
    return None


def unselected(pod: Object, node: Object) -> str | None:
    """Why the pod itself rules the node out."""
    labels = dig(node, "metadata", "labels") or {}
    if any(labels.get(name) != value for name, value in (pod.get("nodeSelector") or {}).items()):
        return "outside nodeSelector"
    terms = dig(pod, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms")
    if terms and not any(all(_holds(each, labels) for each in term.get("matchExpressions") or ()) for term in terms):
        return "outside the job's hosts or affinity"
    return None


def _holds(expression: Object, labels: Mapping[str, str]) -> bool:
    value, values = labels.get(expression.get("key", "")), expression.get("values") or ()
    verdicts = {"In": value in values, "NotIn": value not in values}
    verdicts |= {"Exists": value is not None, "DoesNotExist": value is None}
    return verdicts.get(expression.get("operator", ""), True)


def _tolerates(toleration: Object, taint: Object) -> bool:
    if toleration.get("effect") not in (None, "", taint["effect"]):
        return False
    if toleration.get("operator") == "Exists":
        return toleration.get("key") in (None, "", taint["key"])
    return toleration.get("key") == taint["key"] and (toleration.get("value") or "") == (taint.get("value") or "")


def seats_in(wanted: Amounts, room: Amounts) -> int:
    return max(0, min(int(room.get(name, 0) // amount) for name, amount in wanted.items()))


def free(nodes: Sequence[Object], pods: Sequence[Object]) -> dict[str, dict[str, Decimal]]:
    left = {key(node).name: amounts(dig(node, "status", "allocatable")) for node in nodes}
    for pod in pods:
        room = left.get(dig(pod, "spec", "nodeName"), {})
        for name, amount in requests(pod["spec"]).items():
            if name in room:
                room[name] -= amount
    return left


def fits_when_idle(count: int, pod: Object, nodes: Sequence[Object]) -> bool:
    wanted, open_to_it = requests(pod), [node for node in nodes if not barrier(pod, node)]
    return sum(seats_in(wanted, room) for room in free(open_to_it, ()).values()) >= count
