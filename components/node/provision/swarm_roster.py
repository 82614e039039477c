"""The part "swarm-roster", on one manager: the roles and labels of a stack's nodes, and the parting with old ones.

Each node has a label for each stack that uses it. Its value names the host, the manager that keeps the roster, and
the labels that the stack has added.
"""

from __future__ import annotations

import copy
import json
import time
from functools import partial
from typing import Callable

from .. import system
from ..protocol import Json
from ..system import HostError
from . import engine, swarm_member

STACK_PREFIX = "trainup.stack."
_JOINED = "trainup.joined"
_TIMEOUT = 90


def _mark(node: Json, request: Json) -> Json:
    mark: Json = json.loads((node["Spec"].get("Labels") or {}).get(request["label"], "{}"))
    return mark


def _without_ours(node: Json, request: Json) -> Json:
    spec: Json = copy.deepcopy(node["Spec"])
    ours = {request["label"], *_mark(node, request).get("labels", [])}
    spec["Labels"] = {key: value for key, value in (spec.get("Labels") or {}).items() if key not in ours}
    return spec


def _wanted(node: Json, request: Json, host: str) -> Json:
    member, spec = request["members"][host], _without_ours(node, request)
    for key, value in member["labels"].items():
        if spec["Labels"].get(key, value) != value:
            message = f"{host} has the swarm label {key}={spec['Labels'][key]}, which is not trainup's to change."
            raise HostError(message, "Make the host's labels agree with it, or remove it with `docker node update`.")
    added = {key: value for key, value in member["labels"].items() if key not in spec["Labels"]}
    mark = {"format": system.FORMAT, "host": host, "by": request["by"], "labels": sorted(added)}
    spec["Labels"].update({**added, request["label"]: json.dumps(mark, sort_keys=True)})
    if member["joined"]:
        spec["Labels"][_JOINED] = "true"
        spec.update(Role=member["role"] or spec["Role"], Availability="active")
    return spec


def differences(request: Json) -> list[str]:
    if not swarm_member.state().get("ControlAvailable"):
        return ["it is no longer a manager of the swarm"]
    nodes = {_mark(node, request).get("host"): node for node in engine.call("GET", "/nodes")}
    return [
        f"the swarm's labels, role or availability of {host} have changed"
        for host in request["members"]
        if host not in nodes or _wanted(nodes[host], request, host) != nodes[host]["Spec"]
    ]


def check(request: Json) -> None:
    """Nothing can be known before the swarm exists."""


def _retry(work: Callable[[], object], failure: str) -> object:
    """Until it gives a result. A swarm refuses requests while it elects a leader, and those that cross a change."""
    deadline, said = time.monotonic() + _TIMEOUT, ""
    while time.monotonic() < deadline:
        try:
            if result := work():
                return result
        except HostError as error:
            said = f" {error.message}"
        time.sleep(0.3)
    raise HostError(f"{failure}.{said}", "See `docker node ls` there. Managers reach each other at TCP port 2377.")


def _update(node_id: str, name: str, change: Callable[[Json], Json]) -> None:
    def done() -> bool:
        node = engine.call("GET", f"/nodes/{node_id}")
        spec = change(node)
        if spec != node["Spec"]:
            engine.call("POST", f"/nodes/{node_id}/update?version={node['Version']['Index']}", spec)
        # A quorum counts on the new role only once the node has taken it up.
        return bool(node.get("ManagerStatus")) is bool(spec["Role"] == "manager")

    _retry(done, f"The swarm does not give {name} its role and labels")


def _release(node: Json, request: Json) -> None:
    """Take our labels off. A node that trainup has brought, and no other stack uses, is drained and removed."""
    name, labels = _mark(node, request)["host"], _without_ours(node, request)["Labels"]
    is_shared = any(key.startswith(STACK_PREFIX) for key in labels)
    if is_shared or _JOINED not in labels or node["ID"] == swarm_member.state()["NodeID"]:
        _update(node["ID"], name, lambda now: {**now["Spec"], "Labels": _without_ours(now, request)["Labels"]})
        return
    _update(node["ID"], name, lambda now: {**now["Spec"], "Role": "worker", "Availability": "drain"})

    def is_empty() -> bool:
        tasks = [task for task in engine.call("GET", "/tasks") if task.get("NodeID") == node["ID"]]
        return node["Status"]["State"] != "ready" or not any(task["Status"]["State"] == "running" for task in tasks)

    _retry(is_empty, f"Tasks still run on {name}, which is drained")
    _retry(lambda: not engine.call("DELETE", f"/nodes/{node['ID']}?force=true"), f"The swarm does not let {name} go")


def apply(request: Json) -> None:
    ids = (swarm_member.take_note(request) or {}).get("ids")
    nodes = {node["ID"]: node for node in engine.call("GET", "/nodes")}
    if ids is None:
        ids = {_mark(node, request).get("host"): node_id for node_id, node in nodes.items()}
    # New managers come before old ones go.
    for host in sorted(request["members"], key=lambda each: request["members"][each]["role"] != "manager"):
        if ids.get(host) not in nodes:
            raise HostError(f"{host} is not among the swarm's nodes.", "Run `pulumi up` again.")
        _wanted(nodes[ids[host]], request, host)  # a conflict is not worth another try
        _update(ids[host], host, partial(_wanted, request=request, host=host))
    for node_id, node in nodes.items():
        if _mark(node, request) and node_id not in ids.values():
            _release(node, request)


def _role() -> str:
    """One that the others have just removed still calls itself a manager, though its control socket is gone."""
    try:
        return "manager" if swarm_member.state().get("ControlAvailable") and engine.call("GET", "/nodes") else "other"
    except HostError as error:
        if "control.sock" not in error.message:
            raise
        return "other"


def remove(request: Json) -> None:
    """If another manager has taken the roster over, no mark names this one any more."""
    swarm_member.take_note(request)
    if _retry(_role, "The swarm's manager does not answer") != "manager":
        return
    # What an `up` had begun when it was killed.
    for kind in ("services", "networks"):
        for each in engine.call("GET", f"/{kind}"):
            if (each.get("Spec", each).get("Labels") or {}).get(request["label"]) == request["by"]:
                _delete(kind, each.get("ID") or each["Id"])
    for node in engine.call("GET", "/nodes"):
        if _mark(node, request).get("by") == request["by"]:
            _release(node, request)


def _delete(kind: str, which: str) -> None:
    def gone() -> bool:
        listed = [each.get("ID") or each["Id"] for each in engine.call("GET", f"/{kind}")]
        return which not in listed or bool(engine.call("DELETE", f"/{kind}/{which}"))

    _retry(gone, f"One of the stack's {kind} cannot be removed")
