"""What a stack asks of a swarm's hosts between its parts: looks, notes, and the services of its runs."""

from __future__ import annotations

import json
import os
import sys
import time
from ipaddress import ip_network
from pathlib import Path

from .. import system
from ..launch import comeback
from ..launch.workers import gpus
from ..protocol import Json
from ..system import HostError
from . import containers, daemon_json, docker, images, installation, nvidia, swarm_gpus

NO_ROOM = "insufficient resources"
_STARTS_WITHIN = 180
# The task of a run that has just ended holds its GPUs a little longer.
_FINDS_A_NODE_WITHIN = 8


def look(message: Json) -> Json:
    found: Json = {"advertised": [], "toolkit": None, "state": "inactive", "version": None}
    if nvidia.gpus():
        found["advertised"] = daemon_json.parse(system.read_text(daemon_json.PATH)).get("node-generic-resources") or []
        try:
            swarm_gpus.check_toolkit()
        except HostError as error:
            found["toolkit"] = [error.message, error.remedy]
    client = images.Client(message) if os.path.exists(docker.SOCKET) and system.which("docker") else None
    if not client or not (about := docker.parse_info(client.attempt(*docker.INFO))):
        return {**found, "state": "stopped" if system.which("dockerd") else "inactive"}
    swarm = about["Swarm"]
    managers = {each["NodeID"]: each["Addr"] for each in swarm.get("RemoteManagers") or []}
    found.update(state=swarm["LocalNodeState"], version=about["ServerVersion"], id=swarm["NodeID"], managers=managers)
    found.update(address=swarm.get("NodeAddr") or "", dataPort=(swarm.get("Cluster") or {}).get("DataPathPort"))
    if swarm["ControlAvailable"]:
        listed = client.attempt("node", "ls", "--quiet", timeout=60)
        found.update({"nodes": listed.output.split()} if listed.ok else {"trouble": listed.last_words})
    return found


def _run(client: images.Client, *words: str, stdin: str = "") -> str:
    result = client.attempt(*words, stdin=stdin)
    if not result.ok:
        raise HostError(f"`docker {' '.join(words[:2])}` failed: {result.last_words}")
    return result.output


def token(message: Json) -> Json:
    return {"token": _run(images.Client(message), "swarm", "join-token", "--quiet", "worker").strip()}


def leave_note(message: Json) -> None:
    system.store(Path(message["folder"], message["name"]), {**message["note"], **message["secrets"]})


def prepare(message: Json) -> Json:
    """What only this host knows about its node's service."""
    mounts = [{"path": message["folder"], "mount": message["folder"], "readOnly": False}]
    if nvidia.gpus():
        mounts.append({"path": str(gpus.lock_folder()), "mount": str(gpus.lock_folder()), "readOnly": False})
    if message["needsAccount"]:
        mounts += containers.account_mounts(message, message["image"], message["python"])
    shm = os.statvfs("/dev/shm")
    return {
        "program": str(installation.unpacked(message)),
        "user": f"{os.getuid()}:{os.getgid()}",
        "env": containers.user_variables(),
        "mounts": mounts,
        "shm": shm.f_blocks * shm.f_frsize,
        "memlock": containers.memlock(),
    }


def _free_subnet(client: images.Client, pool: str, prefix: int) -> str:
    ids = _run(client, "network", "ls", "--quiet", "--filter=scope=swarm").split()
    # One that has just gone makes the client fail, but it still lists the others.
    listed = client.attempt("network", "inspect", "--format={{range .IPAM.Config}}{{.Subnet}} {{end}}", *ids).output
    taken = [ip_network(word) for word in listed.split()]
    whole = ip_network(pool)
    for subnet in whole.subnets(new_prefix=prefix) if prefix >= whole.prefixlen else ():
        if not any(subnet.version == each.version and subnet.overlaps(each) for each in taken):
            return str(subnet)
    raise HostError(f"{pool} has no room for this run's network of /{prefix}.", "Make network.subnet larger.")


def deploy(message: Json) -> None:
    """On a manager. Return once each node's container runs."""
    client, name, stack = images.Client(message), message["name"], message["stackFile"]
    remove_labelled(message)
    try:
        with system.locked(message["folder"]):
            _remove_ended_trials(client, message)
            if message["pool"]:
                subnet = _free_subnet(client, message["pool"], message["prefix"])
                stack["networks"]["default"]["ipam"] = {"config": [{"subnet": subnet}]}
            _run(client, "stack", "deploy", "--resolve-image=never", "-c", "-", name, stdin=json.dumps(stack))
        _wait_for_tasks(client, name, len(stack["services"]))
    except HostError:
        remove(message)
        raise


def deploy_due(message: Json) -> None:
    """For a run that leaves the queue. Services that are not trainup's may hold its GPUs."""
    try:
        deploy(message)
    except HostError as error:
        if NO_ROOM not in error.message:
            raise
        print("waits for GPUs that other services of the swarm hold", end="", file=sys.stderr)
        sys.exit(comeback.LATER)


def _remove_ended_trials(client: images.Client, message: Json) -> None:
    """A sweep would use up the addresses for networks. What fails to go now goes before the next trial."""
    labels = {"trainup.stack": message["stack"], "trainup.sweep": message["sweep"]}
    for name in _stacks(client, labels) if message["sweep"] else ():
        states = client.attempt("stack", "ps", "--format={{.Name}} {{.CurrentState}}", name).output.splitlines()
        latest = {line.split()[0]: line.split()[1] for line in reversed(states)}
        if set(latest.values()) == {"Complete"} or not client.attempt("stack", "services", "--quiet", name).output:
            client.attempt("stack", "rm", name)


def _stacks(client: images.Client, labels: Json) -> list[str]:
    filters = [f"--filter=label={key}={value}" for key, value in labels.items()]
    return _run(client, "network", "ls", *filters, '--format={{.Label "com.docker.stack.namespace"}}').split()


def _wait_for_tasks(client: images.Client, name: str, count: int) -> None:
    began = time.monotonic()
    while True:
        listed = client.attempt("stack", "ps", "--no-trunc", "--format={{json .}}", name).output
        tasks, waited = [json.loads(line) for line in listed.splitlines()], time.monotonic() - began
        late = [task for task in tasks if not task["CurrentState"].startswith("Running")]
        if len(tasks) >= count and not late:
            return
        for task in late:
            state = task["CurrentState"].split()[0].lower()
            is_stuck = state == "pending" and task["Error"] and waited > _FINDS_A_NODE_WITHIN
            if is_stuck or state in ("failed", "rejected", "complete", "shutdown") or waited > _STARTS_WITHIN:
                node = task["Name"].rpartition("_")[2].partition(".")[0]
                raise HostError(f"The swarm does not start {node}: {task['Error'].strip(chr(34)) or 'it is ' + state}.")
        if waited > _STARTS_WITHIN:
            raise HostError("The swarm has made no tasks for the run.", "See `docker node ls` on this host.")
        time.sleep(0.3)


def own(message: Json) -> None:
    """The services are deployed while the run is staged. Their resource is there to remove them."""


def remove_labelled(message: Json) -> None:
    if _is_manager(client := images.Client(message)):
        for name in _stacks(client, message["labels"]):
            remove({**message, "name": name})


def _is_manager(client: images.Client) -> bool:
    return client.attempt("info", "--format={{.Swarm.ControlAvailable}}").output.strip() == "true"


def remove(message: Json) -> None:
    """`docker stack rm` returns before the network has gone, and fails while a task still has it."""
    client, ours = images.Client(message), f"--filter=label=com.docker.stack.namespace={message['name']}"

    def is_gone() -> bool:
        left = [kind for kind in ("service", "network") if client.attempt(kind, "ls", "--quiet", ours).output.strip()]
        if left:
            client.attempt("stack", "rm", message["name"])
        return not left

    if _is_manager(client) and not system.wait_until(is_gone, 120):
        raise HostError(f"The swarm does not remove {message['name']}.", "See `docker stack ps` for it, and try again.")
