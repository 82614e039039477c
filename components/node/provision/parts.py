"""A part is one thing that a stack keeps on a host: Docker, a share, a mount.

Each kind of part is a module with four functions of its request: `differences` and `check` only
look, `apply` does what differs once `check` has passed, and `remove` undoes it. The host keeps a record
of each part, with the token that its resource was last given. A sound part yields that token again, so
Pulumi sees no change; any other yields none, and gets a new one.
"""

from __future__ import annotations

import os
import pwd
from contextlib import ExitStack, nullcontext, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from .. import system
from ..protocol import Json
from ..system import HostError
from . import packages, privilege

# In the order of their making.
_MODULES = {
    "python": "environments",
    "docker": "docker",
    "swarm-gpus": "swarm_gpus",
    "swarm": "swarm_member",
    "swarm-roster": "swarm_roster",
    "share": "samba",
    "mount": "mount",
    "shared-path": "shared_path",
    "files": "files",
}
_AS_THE_USER = {"shared-path", "files"}
# A part that differs in one of these is another thing, and the old one must go first.
_PLACE = ("mount", "path", "share", "file")
_HOST_LOCK = "/var/lib"


def module_of(kind: str) -> Any:
    return import_module(f".{_MODULES[kind]}", __package__)


def _record_file(message: Json, name: str) -> Path:
    return Path(message["folder"], "parts", f"{name}.json")


def records(folder: str) -> dict[str, Json]:
    return {file.stem: system.load(file) or {} for file in sorted(Path(folder).glob("parts/*.json"))}


def _do(message: Json, steps: list[tuple[str, Json]]) -> list[Json]:
    """Call each (function, part), as root where that is wanted and possible, in one sudo."""
    user = pwd.getpwuid(os.getuid())
    wants_root = any(part["kind"] not in _AS_THE_USER for _, part in steps)
    no_root = privilege.obstacle(message) if wants_root else None
    who = {"login": user.pw_name, "uid": user.pw_uid, "gid": user.pw_gid, "noRoot": no_root}
    calls: dict[bool, dict[str, Json]] = {False: {}, True: {}}
    with ExitStack() as cleanup:
        for index, (function, part) in enumerate(steps):
            owner = f"{message['stack']}/{part['name']} ({user.pw_name})"
            request = {**part["request"], **who, "owner": owner, "secrets": part.get("secrets", {})}
            bundled = packages.bundled_folder(message["folder"], part["name"])
            if function == "apply" and (bundled / "Packages").exists():
                request["bundled"] = cleanup.enter_context(packages.within_roots_reach(bundled))
            if part["kind"] == "python":
                request.update(module_of("python").as_the_user(function, request, message["folder"]))
            elevated = part["kind"] not in _AS_THE_USER and not no_root and user.pw_uid != 0
            calls[elevated][str(index)] = {"kind": part["kind"], "do": function, "request": request}
        results = perform(calls[False])
        if calls[True]:
            results.update(privilege.call_as_root(message, "parts.perform", calls[True]))
    return [results[str(index)] for index in range(len(steps))]


def perform(calls: Json) -> Json:
    results: Json = {}
    for key, call in calls.items():
        kind, request = module_of(call["kind"]), call["request"]
        if call["do"] == "pass":
            results[key] = {"drift": [], "obstacle": None}
        elif call["do"] in ("inspect", "check"):
            results[key] = _inspect(kind, request, compare=call["do"] == "inspect")
        else:
            with nullcontext() if call["kind"] in _AS_THE_USER else system.locked(_HOST_LOCK):
                if call["do"] == "apply":
                    kind.check(request)
                results[key] = getattr(kind, call["do"])(request) or {}
    return results


def _inspect(kind: Any, request: Json, compare: bool) -> Json:
    try:
        if request["noRoot"]:
            kind.check(request)
        drift = kind.differences(request) if compare else []
        if drift or not compare:
            kind.check(request)
    except HostError as error:
        return {"drift": [], "obstacle": [error.message, error.remedy]}
    return {"drift": drift, "obstacle": None}


def _secrets_digest(part: Json, token: str) -> str:
    given = {key: value for key, value in part["secrets"].items() if key not in part["derived"]}
    return system.fingerprint([token, given])


def _changed_keys(record: Json, part: Json) -> list[str]:
    before, after = record["request"], part["request"]
    keys = [key for key in sorted({*before, *after}) if before.get(key) != after.get(key)]
    same_secrets = record["secrets"] == _secrets_digest(part, record["token"])
    return keys if same_secrets else [*keys, "secrets"]


def review(message: Json) -> Json:
    """For each wanted part: its token if all is well; else what differs and what is in the way."""
    known = {name: each for name, each in records(message["folder"]).items() if each["token"]}
    parts = message["parts"]
    changed = [_changed_keys(known[p["name"]], p) if p["name"] in known else None for p in parts]
    # A host that takes over as a server still has the old one's mount, which may be dead, in the share's place.
    taking_over = {p["name"] for p in parts if (known.get(p["name"], p)["kind"], p["kind"]) == ("mount", "share")}
    steps = [
        ("pass" if part["name"] in taking_over else "inspect" if keys == [] else "check", part)
        for part, keys in zip(parts, changed)
    ]
    verdicts = {}
    for part, keys, found in zip(parts, changed, _do(message, steps)):
        sound = keys == [] and not found["drift"] and not found["obstacle"]
        token = known[part["name"]]["token"] if sound else None
        verdicts[part["name"]] = {**found, "changed": keys or [], "token": token}
    return verdicts


def to_install(message: Json) -> Json:
    """The host's system, like debian-12/amd64, and the packages that the part, if one is given, would install."""
    part, release = message.get("part"), system.os_release()
    architecture = system.attempt(["dpkg", "--print-architecture"]).output.strip() or os.uname().machine
    names = module_of(part["kind"]).to_install(part["request"]) if part else []
    return {"system": f"{release.get('ID', 'linux')}-{release.get('VERSION_ID', '')}/{architecture}", "packages": names}


def apply(message: Json) -> Json:
    part = message["part"]
    file = _record_file(message, part["name"])
    before = system.load(file)
    if before and any(before["request"].get(key) != part["request"].get(key) for key in _PLACE):
        remove(message)
        before = None
    record = {"machine": system.machine(), **{key: part[key] for key in ("name", "kind", "request")}}
    # Noted first, with no token, so that work which breaks off can still be found and undone.
    system.make_folders(file.parent, 0o700)
    system.store(file, {**record, "token": None})
    try:
        [result] = _do(message, [("apply", part)])
    except HostError:
        # Pulumi forgets a resource whose creation failed, and would never delete it.
        if not before:
            with suppress(HostError):
                remove(message)
        raise
    finally:
        packages.remove_bundled(packages.bundled_folder(message["folder"], part["name"]))
    token = message["token"]
    system.store(file, {**record, "token": token, "secrets": _secrets_digest(part, token)})
    return result


def remove(message: Json) -> None:
    file = _record_file(message, message["part"]["name"])
    part = system.load(file) or message["part"]
    if part["kind"] in ("share", "mount"):
        _refuse_if_built_on(Path(message["folder"]), part["request"]["mount"])
    _do(message, [("remove", {**part, "secrets": {}})])
    system.delete(file)


def _refuse_if_built_on(folder: Path, mount: str) -> None:
    """Other stacks of this user lie beside ours, as PROJECT/STACK/HOST. In a shared home, so do other machines'."""
    here = system.machine()
    for other in sorted(set(folder.parents[2].glob("*/*/*")) - set(folder.parent.iterdir())):
        for record in records(str(other)).values():
            is_here = record.get("machine", here) == here
            if is_here and record["kind"] == "shared-path" and f"{record['request']['mount']}/".startswith(f"{mount}/"):
                raise HostError(
                    f"{mount} stays, since the stack {other.parent.parent.name}/{other.parent.name} uses it.",
                    "Destroy that stack, or take the volume out of it, and try again.",
                )


def remove_all(message: Json) -> None:
    order = list(_MODULES)
    left = sorted(records(message["folder"]).values(), key=lambda each: order.index(each["kind"]))
    for record in reversed(left):
        remove({**message, "part": record})
