"""The runs on a host: those that wait in its inbox, and those that the launcher has.

A run starts in two steps. Its code and its order are first left in the inbox under a ticket, since a resource's input
is kept in the state. The resource then brings the secrets and starts what waits under that ticket, if anything does.
"""

from __future__ import annotations

from pathlib import Path

from ..launch import verbs as launcher
from . import files, system
from .system import Json


def inbox(message: Json) -> Path:
    return Path(message["folder"], "inbox")


def waiting(message: Json) -> tuple[Path, Path]:
    """The files of the order and of the code."""
    code = inbox(message) / message["job"] / message["ticket"]
    return code.with_suffix(".json"), code


def reports(message: Json) -> Json:
    found: Json = launcher.status({"root": message["folder"]})["jobs"]
    return found


def started(message: Json) -> Json | None:
    """How the launcher knows the ticket's execution, if that is the job's latest."""
    report = reports(message).get(message["job"])
    # A damaged record has no ticket, and no other execution starts while it is open.
    if report and (report["notes"]["ticket"] == message["ticket"] if report["notes"] else report["open"]):
        return {"root": message["folder"], "job": message["job"], "execution": report["execution"]}
    return None


def status(message: Json) -> Json:
    jobs = reports(message)
    tickets = {order.stem for order in inbox(message).glob("*/*.json")}
    begun = {report["notes"].get("ticket") for report in jobs.values()}
    return {"jobs": jobs, "waiting": sorted(tickets - begun), "files": files.versions(message)}


def logs(message: Json) -> Json:
    return launcher.logs({**message, "root": message["folder"]})


def stop(message: Json) -> Json:
    for file in waiting(message):
        system.delete(file)
    execution = started(message)
    return launcher.stop(execution) if execution else {}
