"""Finds the folders that Docker cannot show in a container. It mounts them as root, whom NFS takes for nobody."""

from __future__ import annotations

import os
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from ..protocol import Json
from ..system import HostError
from . import engine, fstab, privilege


def closed(message: Json) -> Json:
    """Those of the `paths` that root cannot reach, and whether that goes for the stack's own folder."""
    with ExitStack() as cleanup:
        own = Path(message["folder"])
        nearest = next(each for each in (own, *own.parents) if os.path.exists(each))
        if nearest != own and _may_be_served(str(nearest)):
            # It is yet to be made, inside private folders like this one.
            with suppress(OSError):
                own = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix=".trainup-", dir=nearest)), "a")
                own.mkdir()
        # Looking at a dead mount would hang.
        alive = filter(fstab.answers, message["paths"])
        paths = [path for path in (str(own), *alive) if _may_be_served(path)]
        if not paths or os.geteuid() == 0:
            found = denied({"paths": paths})["paths"]
        elif privilege.obstacle(message):
            found = [path for path in paths if _is_denied_to_docker(path)]
        else:
            found = privilege.call_as_root(message, "binds.denied", {"paths": paths})["paths"]
    return {"workDir": str(own) in found, "paths": [path for path in message["paths"] if path in found]}


def _may_be_served(path: str) -> bool:
    """A disk has a device with a number, and on a disk root may do everything."""
    try:
        device = os.stat(path).st_dev
    except OSError:
        return False
    return os.major(device) == 0 and device != os.stat("/").st_dev


def denied(message: Json) -> Json:
    return {"paths": [path for path in message["paths"] if not os.path.exists(path)]}


def _is_denied_to_docker(path: str) -> bool:
    """Docker looks at the mounts before it finds that there is no such image, so this creates nothing."""
    mounts = [{"Type": "bind", "Source": path, "Target": "/probe"}]
    try:
        engine.call("POST", "/containers/create", {"Image": "trainup.invalid/none", "HostConfig": {"Mounts": mounts}})
    except HostError as error:
        return "mount config" in error.message and "permission denied" in error.message
    return False
