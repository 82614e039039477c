"""How NCCL will connect this node to the others."""

from __future__ import annotations

import os
import pwd
from contextlib import suppress
from pathlib import Path
from typing import Iterable, Mapping

from ...errors import listing
from ..group import network

INTERFACE = "NCCL_SOCKET_IFNAME"
_SYSTEM_FILE = "/etc/nccl.conf"
_ADAPTERS, _DEVICES, _VERBS = Path("/sys/class/infiniband"), Path("/dev/infiniband"), "libibverbs.so.1"


def settings(env: Mapping[str, str]) -> dict[str, str]:
    """As NCCL finds them: in the environment, then in the user's file, then in the system's. The first value holds."""
    found = {name: value for name, value in env.items() if name.startswith("NCCL_")}
    own = found.get("NCCL_CONF_FILE")
    with suppress(KeyError):
        own = own or f"{pwd.getpwuid(os.getuid()).pw_dir}/.nccl.conf"
    for file in filter(None, (own, _SYSTEM_FILE)):
        with suppress(OSError):
            for line in Path(file).read_text(errors="replace").splitlines():
                name, equals, value = line.partition("=")
                if equals and name.startswith("NCCL_"):
                    found.setdefault(name, value)
    return found


def exactly(interface: str, others: Iterable[str]) -> str:
    """NCCL takes a name as a prefix unless it starts with "="."""
    return "=" * any(other != interface and other.startswith(interface) for other in others) + interface


def infiniband_network() -> str | None:
    """NCCL prefers the interfaces whose names start with ib. That works if all nodes have the same networks on them."""
    links = network.links().items()
    found = {
        link.network for address, link in links if link.name.startswith("ib") and link.is_running and "." in address
    }
    return ",".join(sorted(found)) or None


def adapters(given: Mapping[str, str]) -> list[str]:
    """The RDMA adapters that have an active port, unless the settings turn RDMA off."""
    if given.get("NCCL_IB_DISABLE", "0") != "0" or given.get("NCCL_NET", "").lower() == "socket":
        return []
    with suppress(OSError):
        ports = _ADAPTERS.glob("*/ports/*/state")
        return sorted({port.parents[2].name for port in ports if port.read_text().split()[-1:] == ["ACTIVE"]})
    return []


def rdma_obstacle() -> tuple[str, str] | None:
    """What keeps NCCL from the adapters, and the remedy. NCCL itself falls back to TCP without a word."""
    import ctypes

    if not any(_DEVICES.glob("uverbs*")):
        remedy = "A swarm cannot pass it on: use kind: hosts. On Kubernetes, request the cluster's RDMA resource."
        return f"{_DEVICES} is missing.", remedy
    try:
        ctypes.CDLL(_VERBS)
    except OSError:
        return f"{_VERBS} is missing.", "Install the packages libibverbs1 and ibverbs-providers, in the image if any."
    return None


def forecast(given: Mapping[str, str]) -> str:
    if given.get("NCCL_NET", "ib").lower() not in ("ib", "socket"):
        return f"NCCL will use the network plugin {given['NCCL_NET']}"
    if (found := adapters(given)) and not rdma_obstacle():
        chosen = given.get("NCCL_IB_HCA")
        return f"NCCL will use RDMA, through {f'NCCL_IB_HCA={chosen}' if chosen else listing(found)}"
    return f"NCCL will use TCP, through {INTERFACE}={given[INTERFACE]}" if INTERFACE in given else "NCCL will use TCP"


def flight_recorder(env: Mapping[str, str], dumps: Path, pipes: Path) -> dict[str, str]:
    """torch then notes each rank's last collectives. It writes them out on a timeout, or when its pipe is written to.

    Both paths are stems, to which it adds the rank. What the job sets itself, by an old name or a new one, stays.
    """
    wanted = {
        ("TORCH_NCCL_TRACE_BUFFER_SIZE", "TORCH_FR_BUFFER_SIZE"): "2000",
        ("TORCH_NCCL_DUMP_ON_TIMEOUT", "TORCH_FR_DUMP_ON_TIMEOUT"): "1",
        ("TORCH_NCCL_DEBUG_INFO_TEMP_FILE", "TORCH_FR_DUMP_TEMP_FILE"): str(dumps),
    }
    with suppress(OSError):  # torch would fail where it can make no pipe
        os.mkfifo(pipes)
        pipes.unlink()
        wanted["TORCH_NCCL_DEBUG_INFO_PIPE_FILE", ""] = str(pipes)
    return {old: value for (old, new), value in wanted.items() if old not in env and new not in env}


def ask_for_dumps(pipes: Path) -> None:
    for pipe in pipes.parent.glob(f"{pipes.name}*.pipe"):
        with suppress(OSError), open(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "wb") as file:
            file.write(b"1")
