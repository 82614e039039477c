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


def _quiet_ports() -> range:
    """Ports that the kernel does not give to outgoing connections, one of which could take ours before we bind it."""
    low, high = 32768, 65535
    with suppress(OSError, ValueError):
        low, high = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    choices = (range(20000, min(low, 29400)), range(high + 1, 65536), range(10000, min(low, 20000)))
    return next((ports for ports in choices if len(ports) >= 1000), range(20000, 29400))


def free_port(avoid: tuple[int, ...] = ()) -> int:
    ports = _quiet_ports()
    for port in random.SystemRandom().sample(ports, 200):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("", port))
            if port not in avoid:
                return port
    raise LaunchError(f"No port from {ports[0]} to {ports[-1]} is free.", "End what holds them.")


def reserved_port() -> int:
    """A free port that stays so for a minute, for a listener that sets SO_REUSEADDR, as the launcher's does.

    A closed connection keeps it in TIME_WAIT. On Linux that stops free_port in any process, and not such a listener.
    """
    for _ in range(8):
        port = free_port()
        if sys.platform != "linux":
            break
        with socket.socket() as listener, suppress(OSError):
            listener.bind(("127.0.0.1", port))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.listen()
            with socket.create_connection(("127.0.0.1", port), timeout=1):
                listener.accept()[0].close()
            break
    return port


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
