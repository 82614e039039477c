"""The runs on a host: those that wait in its inbox, and those that the launcher has.

A run starts in two steps. Its code and its request are first left in the inbox under its launch id, since a resource's
input is kept in the state. The resource then brings the secrets and starts what waits under that id, if anything does.
"""

from __future__ import annotations

import json
from pathlib import Path

from .. import system
from ..launch import report
from ..launch import verbs as launcher
from ..protocol import Json, LaunchRequest, to_json
from . import files

LAUNCH_ID = "ticket"
"""Its key in messages, which stacks store for their deletions."""


def inbox(message: Json) -> Path:
    return Path(message["folder"], "inbox")


def waiting(message: Json) -> tuple[Path, Path]:
    """The files of the request and of the code."""
    code = inbox(message) / message["job"] / message[LAUNCH_ID]
    return code.with_suffix(".json"), code


def launch_message(request: LaunchRequest, code: Path | None) -> str:
    return json.dumps({"request": to_json(request), "code": code and str(code)}) + "\n"


def started(message: Json) -> int | None:
    """The number of the execution with that launch id, if that is the job's latest."""
    if latest := launcher.find(message["folder"], message["job"]):
        record = (found := report.of(latest)).record
        # A damaged record has no launch id, and no other execution starts while it is open.
        if record.notes.launch_id == message[LAUNCH_ID] if record.run_id else found.open:
            return record.execution
    return None


def listing(message: Json) -> Json:
    reports = launcher.reports(message["folder"], message["job"])
    staged = {file.stem for file in inbox(message).glob("*/*.json")}
    staged -= {each.record.notes.launch_id for each in reports}
    return {"reports": to_json(reports), "waiting": sorted(staged), "files": files.versions(message)}


def logs(message: Json) -> Json:
    return launcher.logs(message["folder"], message["job"], message["execution"], message["offsets"], message["tail"])


def inspect(message: Json) -> Json:
    return {"text": launcher.inspect(message["folder"], message["job"], message["execution"])}


def leave_word(message: Json) -> None:
    from ..launch import comeback  # here, so that the reading verbs load fast

    comeback.leave_word(message["cwd"], message[LAUNCH_ID], {"state": "failed", "cause": "Its host was abandoned."})


def stop(message: Json) -> None:
    for file in waiting(message):
        system.delete(file)
    if execution := started(message):
        launcher.stop(message["folder"], message["job"], execution, cause=message["cause"])
