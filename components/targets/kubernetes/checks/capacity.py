"""Whether a job's pods fit on a cluster's nodes, by their requests, selectors, node affinity and tolerations."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal

from ....node.errors import listing, size
from ...checks.findings import STACK, Finding, Place
from ..objects import Object, dig, key
from ..room import Amounts, amounts, barrier, free, requests, seats_in

_PLACE = Place(STACK)


def shown(some_amounts: Amounts) -> str:
    def one(name: str, amount: Decimal) -> str:
        number = f"{amount.normalize():f}"
        return {"cpu": f"{number} CPU", "memory": f"{size(float(amount))} memory"}.get(name, f"{number} {name}")

    return ", ".join(one(name, amount) for name, amount in sorted(some_amounts.items()) if name != "pods")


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
    if (seats := sum(seats_in(wanted, room) for room in whole.values())) < count:
        most = {
            name: max((room.get(name, Decimal(0)) for room in whole.values()), default=Decimal(0)) for name in wanted
        }
        facts = [f"{asks}, and the cluster has room for {seats} even when it is idle."]
        facts += [f"The most that a node offers: {shown(most)}."] if whole and shown(most) else []
        barred = Counter(filter(None, barriers.values()))
        facts += [f"Nodes left out: {listing(f'{number} {why}' for why, number in barred.items())}."] if barred else []
        remedy = "Lower nodes or resources under trainup:overrides, or add nodes. An autoscaler's are not counted."
        return _PLACE.problem("capacity", " ".join(facts), remedy)
    if (seats := sum(seats_in(wanted, left[name]) for name in whole)) < count:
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
