"""Ports, and the interface that holds an address."""

from __future__ import annotations

import ipaddress
import random
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...errors import LaunchError

_IFF_RUNNING = 0x40
_LAUNCHER_PORTS = 3


def _quiet_ports() -> range:
    """Ports that the kernel does not give to outgoing connections, one of which could take ours before we bind it."""
    low, high = 32768, 65535
    with suppress(OSError, ValueError):
        low, high = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    choices = (range(20000, min(low, 29400)), range(high + 1, 65536), range(10000, min(low, 20000)))
    return next((ports for ports in choices if len(ports) >= 1000), range(20000, 29400))


class Port:
    """A TCP port that is free, and that no other run can draw until this one is closed.

    The job's own server must still be able to bind it, so the claim is a name among Linux's abstract sockets.
    """

    def __init__(self, *, of_launcher: bool = False) -> None:
        """Launchers have the even ports, for they claim theirs only by listening."""
        among = _quiet_ports()
        for self.number in random.SystemRandom().sample(among[(among[0] + (not of_launcher)) % 2 :: 2], 200):
            self._claim = socket.socket(socket.AF_UNIX)
            with socket.socket() as probe, suppress(OSError):
                if sys.platform == "linux":
                    self._claim.bind(f"\0trainup-port-{self.number}")
                probe.bind(("", self.number))
                return
            self.close()
        raise LaunchError(f"No port from {among[0]} to {among[-1]} is free.", "End what holds them.")

    def close(self) -> None:
        self._claim.close()


def launcher_ports() -> list[int]:
    """Node 0 takes the first that is still free when it listens."""
    ports = [Port(of_launcher=True) for _ in range(_LAUNCHER_PORTS)]
    for port in ports:
        port.close()
    return [port.number for port in ports]


def hold(address: str, port: int) -> socket.socket:
    """No program can bind the port until every copy of this socket is closed."""
    holder = socket.socket(family_of(address))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # the checks have just used the port
    with suppress(OSError):
        holder.bind((address, port))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
    return holder


def who_answers(greeting: bytes) -> str:
    text = greeting[:40].decode(errors="replace").strip()
    return f"{'an SSH server' if text.startswith('SSH-') else 'something else'} answers there: {text!r}"


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def is_literal(address: str) -> bool:
    with suppress(ValueError):
        ipaddress.ip_address(address)
        return True
    return False


def resolve(address: str) -> tuple[socket.AddressFamily, str]:
    """Every node must choose alike, so IPv4 comes first."""
    found = socket.getaddrinfo(address, None, type=socket.SOCK_STREAM)
    family, _, _, _, endpoint = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return family, str(endpoint[0])


class Link(NamedTuple):
    name: str
    network: str
    is_running: bool


def interfaces() -> dict[str, str]:
    """This machine's addresses, each with its interface."""
    return {address: link.name for address, link in links().items()}


def links() -> dict[str, Link]:
    """By address. Only libc knows them on both Linux and macOS."""
    try:
        import ctypes
    except ImportError:
        return {}

    class Entry(ctypes.Structure):
        _fields_ = (
            ("next", ctypes.c_void_p),
            ("name", ctypes.c_char_p),
            ("flags", ctypes.c_uint),
            ("address", ctypes.c_void_p),
            ("mask", ctypes.c_void_p),
        )

    libc, first = ctypes.CDLL(None), ctypes.c_void_p()
    if libc.getifaddrs(ctypes.byref(first)) != 0:
        return {}
    found, pointer = {}, first.value
    while pointer:
        entry = Entry.from_address(pointer)
        pointer = entry.next
        if entry.address:
            head = ctypes.string_at(entry.address, 2)
            family = int.from_bytes(head, sys.byteorder) if sys.platform == "linux" else head[1]
            if family in (socket.AF_INET, socket.AF_INET6):
                offset, size = (4, 4) if family == socket.AF_INET else (8, 16)
                address = socket.inet_ntop(family, ctypes.string_at(entry.address + offset, size))
                mask = ctypes.string_at(entry.mask + offset, size) if entry.mask else b"\xff" * size
                subnet = ipaddress.ip_network((address, bin(int.from_bytes(mask, "big")).count("1")), strict=False)
                found[address] = Link(entry.name.decode(), str(subnet), bool(entry.flags & _IFF_RUNNING))
    libc.freeifaddrs(first)
    return found
