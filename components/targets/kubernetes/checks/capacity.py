"""Whether a job's pods fit on a cluster's nodes, by their requests, selectors, node affinity and tolerations."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal

from ....node.errors import listing, size
from ...checks.findings import STACK, Finding, Place
from .. import quantities
from ..objects import Object, condition, dig, key

Amounts = Mapping[str, Decimal]
_PLACE = Place(STACK)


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


def shown(some_amounts: Amounts) -> str:
    def one(name: str, amount: Decimal) -> str:
        number = f"{amount.normalize():f}"
        return {"cpu": f"{number} CPU", "memory": f"{size(float(amount))} memory"}.get(name, f"{number} {name}")

    return ", ".join(one(name, amount) for name, amount in sorted(some_amounts.items()) if name != "pods")


def barrier(pod: Object, node: Object) -> str | None:
    """Why the pod may not go there, however empty the node is."""
    labels = dig(node, "metadata", "labels") or {}
    if not condition(node, "Ready"):
        return "not ready"
    if dig(node, "spec", "unschedulable"):
        return "cordoned"
    if any(labels.get(name) != value for name, value in (pod.get("nodeSelector") or {}).items()):
        return "outside nodeSelector"
    terms = dig(pod, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms")
    if terms and not any(all(_holds(each, labels) for each in term.get("matchExpressions") or ()) for term in terms):
        return "outside the job's hosts or affinity"
    for taint in dig(node, "spec", "taints") or ():
        tolerated = any(_tolerates(each, taint) for each in pod.get("tolerations") or ())
        if taint["effect"] != "PreferNoSchedule" and not tolerated:
            return f"tainted {taint['key']}"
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


def _seats(wanted: Amounts, room: Amounts) -> int:
    return max(0, min(int(room.get(name, 0) // amount) for name, amount in wanted.items()))


def free(nodes: Sequence[Object], pods: Sequence[Object]) -> dict[str, dict[str, Decimal]]:
    left = {key(node).name: amounts(dig(node, "status", "allocatable")) for node in nodes}
    for pod in pods:
        room = left.get(dig(pod, "spec", "nodeName"), {})
        for name, amount in requests(pod["spec"]).items():
            if name in room:
                room[name] -= amount
    return left


def of_nodes(job: str, count: int, pod: Object, nodes: Sequence[Object], left: Mapping[str, Amounts]) -> Finding:
    """`left` is what is free on each node now."""
    found = _fit(job, count, pod, nodes, left)
    # The admission plugin ExtendedResourceToleration adds these, and nothing shows whether it is on.
    implied = [{"key": name, "operator": "Exists", "effect": "NoSchedule"} for name in requests(pod) if "/" in name]
    admitted = {**pod, "tolerations": [*(pod.get("tolerations") or ()), *implied]}
    if found.state == "problem" and _fit(job, count, admitted, nodes, left).state != "problem":
        message = f"jobs.{job}: it fits only on nodes with the taint {listing(each['key'] for each in implied)}."
        remedy = "Managed clusters tolerate that for it. Elsewhere, add it to the job's kubernetes.tolerations."
        return _PLACE.warning("capacity", message, remedy)
    return found


def _fit(job: str, count: int, pod: Object, nodes: Sequence[Object], left: Mapping[str, Amounts]) -> Finding:
    wanted, barriers = requests(pod), {key(node).name: barrier(pod, node) for node in nodes}
    whole = {name: room for name, room in free(nodes, ()).items() if not barriers[name]}
    asks = f"jobs.{job}: it needs {count} pod{'s' * (count > 1)}" + (f" of {shown(wanted)}" if shown(wanted) else "")
    if (seats := sum(_seats(wanted, room) for room in whole.values())) < count:
        most = {
            name: max((room.get(name, Decimal(0)) for room in whole.values()), default=Decimal(0)) for name in wanted
        }
        facts = [f"{asks}, and the cluster has room for {seats} even when it is idle."]
        facts += [f"The most that a node offers: {shown(most)}."] if whole and shown(most) else []
        barred = Counter(filter(None, barriers.values()))
        facts += [f"Nodes left out: {listing(f'{number} {why}' for why, number in barred.items())}."] if barred else []
        remedy = "Lower nodes or resources under trainup:overrides, or add nodes. An autoscaler's are not counted."
        return _PLACE.problem("capacity", " ".join(facts), remedy)
    if (seats := sum(_seats(wanted, left[name]) for name in whole)) < count:
        remedy = "It will wait until other pods end. `kubectl describe nodes` lists them."
        return _PLACE.warning("capacity", f"{asks}, and there is room for {seats} now.", remedy)
    return _PLACE.ok("capacity", f"{job} fits")


def of_quotas(job: str, count: int, pod: Object, quotas: Sequence[Object]) -> Iterator[Finding]:
    """Of requests only. A quota with scopes may not concern the job."""
    total = {name: amount * count for name, amount in requests(pod).items()}
    for quota in (each for each in quotas if not {"scopes", "scopeSelector"} & set(each["spec"])):
        used = amounts(dig(quota, "status", "used"))
        for entry, most in amounts(quota["spec"].get("hard")).items():
            needs, left = total.get(entry.removeprefix("requests."), 0), most - used.get(entry, 0)
            if needs and needs > left:
                word = _PLACE.problem if needs > most else _PLACE.warning
                has = f"allows {quota['spec']['hard'][entry]}, with {dig(quota, 'status', 'used', entry) or 0} in use"
                name = quota["metadata"]["name"]
                message = f"jobs.{job}: it needs more {entry} than is left of the quota {name}, which {has}."
                yield word("capacity", message, "Lower nodes or resources, or ask for a larger quota.")
