"""One read-only look at the host."""

from __future__ import annotations

import json
import os
import pwd
import socket
from contextlib import suppress
from pathlib import Path

from .. import nvidia_smi, system
from ..errors import LaunchError
from ..protocol import Json
from . import fstab, installation, parts


def _addresses() -> dict[str, str]:
    """Each address of the host, with its interface."""
    with suppress(ValueError):
        links = json.loads(system.attempt(["ip", "-json", "address"]).output)
        return {
            address["local"]: link["ifname"]
            for link in links
            for address in link.get("addr_info", [])
            if address.get("scope") == "global"
        }
    return {}


def source(message: Json) -> Json:
    """Our address on the way to another. Connecting a datagram socket sends nothing."""
    family = socket.AF_INET6 if ":" in message["towards"] else socket.AF_INET
    with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((message["towards"], 445))
        return {"address": probe.getsockname()[0]}
    return {"address": None}


def _has_files(path: str) -> bool:
    if fstab.is_remote(path):
        return False
    with suppress(OSError), os.scandir(path) as entries:
        return any(entries)
    return False


def _gpus(listed: list[str] | None) -> Json:
    """Trouble is no error here, since runs must still be read and stopped on such a host."""
    try:
        return {"gpus": [] if listed == [] else nvidia_smi.usable(nvidia_smi.gpus(), listed), "gpuTrouble": []}
    except LaunchError as error:
        return {"gpus": [], "gpuTrouble": [error.message, error.remedy]}


def look(message: Json) -> Json:
    user, place = pwd.getpwuid(os.getuid()), Path(message["folder"])
    connection = os.environ.get("SSH_CONNECTION", "").split()
    return {
        "machine": system.machine(),
        "login": user.pw_name,
        "folder": str(place),
        "reachedAt": connection[2] if len(connection) == 4 else None,
        "addresses": _addresses(),
        **_gpus(message.get("gpus")),
        "filled": [path for path in message.get("paths", []) if _has_files(path)],
        "parts": {
            name: {"kind": record["kind"], "request": record["request"]}
            for name, record in parts.records(str(place)).items()
        },
        "agent": installation.token(place),
        "otherNames": [each.parent.name for each in place.parent.glob(f"*/{installation.PROGRAM}")],
    }
