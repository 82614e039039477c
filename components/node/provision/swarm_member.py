"""The part "swarm": this host is in one. A membership that trainup has not made is left as it is.

How to get in comes in a note, which is left just before and read once. So no token is kept in any stack's state.
"""

from __future__ import annotations

import os
from contextlib import suppress

from .. import system
from ..protocol import Json
from ..system import HostError
from . import docker, engine, ledger, privilege

MANAGEMENT_PORT = 2377
GOSSIP_PORT = 7946
_GATEWAY = "/networks/docker_gwbridge"
_KEY = "swarm"


def state() -> Json:
    found: Json = (docker.info() or {}).get("Swarm") or {"LocalNodeState": "inactive"}
    return found


def take_note(request: Json) -> Json | None:
    note = system.load(request["note"])
    system.delete(request["note"])
    return note


def differences(request: Json) -> list[str]:
    return [] if state()["LocalNodeState"] == "active" else ["it is no longer in the swarm"]


def check(request: Json) -> None:
    if request["noRoot"] and request["joins"]:
        raise privilege.needs_root("Joining a swarm", request["noRoot"])
    if (docker.info() or {}).get("LiveRestoreEnabled"):
        raise HostError(
            "Docker has live-restore on, with which it cannot be in a swarm.",
            "Take it out of /etc/docker/daemon.json, or use kind: hosts with runtime: docker.",
        )


def apply(request: Json) -> None:
    note = take_note(request)
    made = None if request["noRoot"] else ledger.get(_KEY)
    if note and made and _has_entered(note):
        note = None
    if note and not note["anew"] and state()["LocalNodeState"] != "inactive":
        raise HostError("It turns out to be in a swarm, which it was not when `up` looked.", "Run `pulumi up` again.")
    if note and not made:
        made = {"owners": [], "hadGateway": _has_gateway()}
    if made:
        ledger.put(_KEY, {**made, "owners": sorted({*made["owners"], request["owner"]})})
    if note:
        _enter(note)


def _has_entered(note: Json) -> bool:
    """Since the note was written, by another stack's `up` or by one that was killed."""
    own = state()
    if note["anew"] or own["LocalNodeState"] != "active":
        return False
    if not note["manager"]:
        return bool(own["ControlAvailable"])
    return any(manager["Addr"] == note["endpoint"] for manager in own.get("RemoteManagers") or [])


def _has_gateway() -> bool:
    with suppress(HostError):
        return bool(engine.call("GET", _GATEWAY))
    return False


def _leave() -> None:
    if state()["LocalNodeState"] != "inactive":
        engine.call("POST", "/swarm/leave?force=true")


def _enter(note: Json) -> None:
    _leave()
    own = f"[{note['address']}]" if ":" in note["address"] else note["address"]
    addresses = dict.fromkeys(("ListenAddr", "AdvertiseAddr"), f"{own}:{MANAGEMENT_PORT}")
    if not note["manager"]:
        engine.call("POST", "/swarm/init", addresses)
        return
    for port in (int(note["endpoint"].rpartition(":")[2]), GOSSIP_PORT):
        if error := system.connect_error(note["manager"], port, within=5):
            raise HostError(
                f"It cannot reach the swarm's manager at {note['manager']}, TCP port {port}: {error}.",
                f"Between all hosts, allow TCP {MANAGEMENT_PORT}, TCP and UDP {GOSSIP_PORT}, and UDP 4789. "
                "If that address is on the wrong network, set the manager's trainingAddress.",
            )
    engine.call("POST", "/swarm/join", {**addresses, "RemoteAddrs": [note["endpoint"]], "JoinToken": note["token"]})


def _is_needed() -> bool:
    """Whether others have come to depend on this manager."""
    own = state()
    if not own.get("ControlAvailable"):
        return False
    with suppress(HostError):  # a manager without a quorum is of use to nobody
        others = [node for node in engine.call("GET", "/nodes") if node["ID"] != own["NodeID"]]
        return bool(engine.call("GET", "/services")) or any(node["Status"]["State"] == "ready" for node in others)
    return False


def remove(request: Json) -> None:
    take_note(request)
    made = ledger.get(_KEY) if os.geteuid() == 0 else None
    if not made:
        return
    owners = [owner for owner in made["owners"] if owner != request["owner"]]
    # It takes a manager some 15 s to notice that a node has left.
    if not owners and docker.info() and system.wait_until(lambda: not _is_needed(), 25):
        _leave()
        if not made["hadGateway"]:
            system.wait_until(_drop_gateway, 15)
    ledger.put(_KEY, {**made, "owners": owners} if owners else None)


def _drop_gateway() -> bool:
    with suppress(HostError):
        engine.call("DELETE", _GATEWAY)
    return not _has_gateway()
