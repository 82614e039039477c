"""One node's look at itself: the address at which its ranks will listen, its disks, its shared memory and its torch."""

from __future__ import annotations

import errno
import ipaddress
import os
import socket
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterator, Mapping

from ...errors import listing, size
from ...protocol import TORCH_LAUNCHERS, Json, LaunchRequest
from ..context import NodeContext
from ..group import network
from ..workers import environment, nccl
from .findings import MAKE_ROOM, finding

_SHM = "/dev/shm"
_SMALL_SHM = 64 << 20
_LITTLE_SPACE = 1 << 30
_READS_TORCH_VERSION = """\
import sys
sys.path = [each for each in sys.path if each]
import importlib.util, os
torch = importlib.util.find_spec("torch")
for line in open(os.path.join(torch.submodule_search_locations[0], "version.py")) if torch else ["__version__=none"]:
    if line.startswith("__version__"):
        print(line.partition("=")[2].strip().strip("'\\""))
"""
GLOO, NCCL = "GLOO_SOCKET_IFNAME", nccl.INTERFACE
REMEDY = (
    "Remove the variable from env or nccl.conf, and trainup finds each node's interface. "
    "trainingAddress chooses a host's network."
)


def _free(path: str | Path) -> int | None:
    """None where the file system does not say."""
    with suppress(OSError):
        disk = os.statvfs(path)
        return disk.f_bavail * disk.f_frsize if disk.f_blocks else None
    return None


def shared_memory() -> Iterator[Json]:
    """Never fatal, since a job may use none."""
    free = _free(_SHM)
    if free is not None and free <= _SMALL_SHM:
        text = f"{_SHM} has only {size(free)} free. NCCL and data loader workers die when it is full."
        yield finding("shm", text, f"Raise resources.shm, or where there is no container, enlarge or clear {_SHM}.")


def idle_rdma(context: NodeContext) -> Iterator[Json]:
    if context.allocation.gpus and not context.request.is_alone:
        adapters = nccl.adapters(nccl.settings(environment.of_job(context.request, "")))
        if adapters and (obstacle := nccl.rdma_obstacle()):
            yield finding("rdma", f"NCCL will use TCP and leave {listing(adapters)} idle: {obstacle[0]}", obstacle[1])


def disks(context: NodeContext) -> Iterator[Json]:
    output, logs = context.request.output, context.execution.logs
    try:
        # Beside the output folder: some scripts refuse to start unless that is empty.
        with tempfile.NamedTemporaryFile(prefix=".trainup-check-", dir=os.path.dirname(output)) as trial:
            trial.write(os.urandom(8 << 10))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            yield finding("full", f"the disk of the output folder {output} is full.", MAKE_ROOM, is_fatal=True)
            return
    if not os.access(output, os.W_OK):
        text = f"user {os.getuid()} may not write to the output folder {output}."
        yield finding("read-only", text, "If that node saves anything, check the volume's owner and mount options.")
    for folder in (output, logs):
        free = _free(folder)
        if free is not None and free < _LITTLE_SPACE:
            yield finding("space", f"the disk of {folder} has only {size(free)} free.", MAKE_ROOM)
            return


def torch_version(context: NodeContext, rank: int) -> str | None:
    """Read from torch's files, since importing it takes seconds. None if that tells nothing."""
    request = context.request
    with suppress(OSError, subprocess.SubprocessError):
        answer = subprocess.run(
            [request.python, "-c", _READS_TORCH_VERSION],
            cwd=request.cwd,
            env=environment.of_job(request, context.tag_of(rank)),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=10,
            check=True,
        )
        return answer.stdout.decode(errors="replace").strip().rpartition("\n")[2][:40] or None
    return None


@dataclass
class Choice:
    address: str
    forced_by: str = ""  # as NAME=value, if that has changed the address
    findings: list[Json] = field(default_factory=list)


def selects(variable: str, value: str, name: str) -> bool:
    """gloo takes a list of names. NCCL takes prefixes, or after `=` names, and after `^` those to avoid."""
    if variable == GLOO:
        return name in value.split(",")
    avoids, value = value.startswith("^"), value.lstrip("^")
    is_exact, words = value.startswith("="), [word.partition(":")[0] for word in value.lstrip("=").split(",") if word]
    return avoids != any(name == word if is_exact else name.startswith(word) for word in words)


def is_heeded(request: LaunchRequest) -> bool:
    """A command or another launcher may never use the library, whose variable may have come with the image."""
    return not (request.is_alone or request.command) and request.launcher in TORCH_LAUNCHERS


def choose_address(context: NodeContext, own: str) -> Choice:
    """`own` is the address by which this node reaches node 0."""
    request, known = context.request, network.interfaces()
    env, in_use = environment.of_job(request, ""), NCCL if context.allocation.gpus else GLOO
    env = {**nccl.settings(env), **env}
    choice = Choice(own)
    # gloo ignores a value of one character.
    for variable in (name for name in (GLOO, NCCL) if known and len(env.get(name, "")) > 1):
        forced = f"{variable}={env[variable]}"
        if not any(selects(variable, env[variable], name) for name in _names(known)):
            text = f"{forced} names no interface. It has {listing(known.values())}."
            choice.findings.append(finding(variable, text, REMEDY, is_fatal=is_heeded(request) and variable == in_use))
        elif variable == in_use:
            fitting = [address for address, name in known.items() if selects(variable, env[variable], name)]
            usable = [each for each in fitting if not (":" in each and ipaddress.ip_address(each).is_link_local)]
            if usable and own not in usable:
                choice.address, choice.forced_by = min(usable, key=_is_loopback), forced
    return choice


def _names(known: Mapping[str, str]) -> set[str]:
    names = set(known.values())
    with suppress(OSError):
        names.update(name for _, name in socket.if_nameindex())
    return names


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback
