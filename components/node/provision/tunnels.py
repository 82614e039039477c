"""What Samba needs to listen on an interface of Tailscale or WireGuard, and on no other."""

from __future__ import annotations

import ipaddress
import json
from contextlib import suppress
from typing import Sequence

from .. import system
from . import ledger, services

_OWNER = "waiting for tunnels"


def has(address: str) -> bool:
    """Whether the address is on an interface that has no broadcast."""
    with suppress(ValueError):
        for link in json.loads(system.attempt(["ip", "-json", "address"]).output):
            if any(each.get("local") == address for each in link.get("addr_info", [])):
                return not {"BROADCAST", "LOOPBACK"} & set(link["flags"])
    return False


def for_samba(address: str) -> str:
    """Samba skips such an interface, unless its address has a netmask under which it is neither first nor last."""
    host = ipaddress.ip_address(address)
    networks = (ipaddress.ip_network((host, bits), strict=False) for bits in range(host.max_prefixlen, -1, -1))
    return f"{address}/{next(each for each in networks if host not in (each[0], each[-1])).prefixlen}"


def wait_at_boot(addresses: Sequence[str]) -> None:
    """A tunnel may come up after Samba, which binds its addresses only once. So systemd tries again until it has."""
    if not system.has_systemd():
        return
    path = f"/etc/systemd/system/{services.unit('smbd')}.d/trainup.conf"
    if addresses:
        checks = [f'ExecStartPre=/bin/sh -c "ip -oneline address show to {each} | grep -q ."' for each in addresses]
        ledger.put_block(path, _OWNER, "\n".join(["[Service]", *checks, "Restart=on-failure", "RestartSec=3"]))
    else:
        ledger.remove_block(path, _OWNER)
