"""Finds out what gets through between a swarm's hosts. All of them do this at the same time.

Docker holds the UDP ports and answers no stranger. So each host sends marked packets there, and looks for those of the
others with a raw socket, which gets a copy of what the firewall has let in. Docker discards them.
"""

from __future__ import annotations

import array
import os
import select
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from .. import system
from ..protocol import Json
from . import privilege

ESP = "ESP"
_MARK = b"trainup?"
# The mark, the round, the sender's place among the peers, which of the ways, and whether it has heard all of yours.
_PACKET = struct.Struct("!8s8sHB?")
_UDP_HEADER = 8
_SO_ATTACH_FILTER = 26
_PAUSE = 0.1


def may_listen(message: Json) -> Json:
    return {"yes": privilege.obstacle(message) is None}


def _listener(protocol: int, header: int) -> socket.socket:
    """It gets only marked packets: a running job's traffic would crowd them out."""
    program = [
        (0xB1, 0, 0, 0),  # X = the length of the IP header
        (0x40, 0, 0, header),  # A = the four bytes at X + header
        (0x15, 0, 1, int.from_bytes(_MARK[:4], "big")),
        (0x06, 0, 0, 256),  # keep
        (0x06, 0, 0, 0),  # drop
    ]
    code = array.array("B", b"".join(struct.pack("HBBI", *step) for step in program))
    raw = socket.socket(socket.AF_INET, socket.SOCK_RAW, protocol)
    raw.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, struct.pack("HP", len(program), code.buffer_info()[0]))
    return raw


def _exchange(message: Json) -> set[tuple[int, int]]:
    """Return the (peer, way) of each kind of packet that came. A way is "UDP PORT", or ESP."""
    ways, own, stamp = message["ways"], message["own"], bytes.fromhex(message["round"])
    peers = {place: address for place, address in enumerate(message["peers"]) if place != own}
    heard: set[tuple[int, int]] = set()
    finished: set[int] = set()
    deadline = time.monotonic() + message["seconds"]

    def has_all_of(place: int) -> bool:
        return all((place, way) in heard for way in range(len(ways)))

    with ExitStack() as stack:
        udp = stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        listeners = [stack.enter_context(_listener(socket.IPPROTO_UDP, _UDP_HEADER))]
        if ESP in ways:
            listeners.append(stack.enter_context(_listener(socket.IPPROTO_ESP, 0)))
        while time.monotonic() < deadline:
            for place, address in peers.items():
                for number, way in enumerate(ways):
                    sender, port = (listeners[1], 0) if way == ESP else (udp, int(way.split()[1]))
                    with suppress(OSError):  # this host's own firewall says no at once
                        sender.sendto(_PACKET.pack(_MARK, stamp, own, number, has_all_of(place)), (address, port))
            if finished >= set(peers) and all(map(has_all_of, peers)):
                break
            until = time.monotonic() + _PAUSE
            while time.monotonic() < until:
                for listener in select.select(listeners, [], [], _PAUSE)[0]:
                    packet = listener.recv(256)[-_PACKET.size :]
                    if packet.startswith(_MARK + stamp):
                        _, _, place, number, has_ours = _PACKET.unpack(packet)
                        heard.add((place, number))
                        finished.update([place] * has_ours)
    return {(place, way) for place, way in heard if place in peers}


def probe(message: Json) -> Json:
    """`calls` are TCP addresses and ports. The answer says which of them connect, and which packets came."""
    if message["peers"] and os.geteuid():
        wanted = {key: message[key] for key in ("calls", "peers", "own", "ways", "round", "seconds")}
        return privilege.call_as_root(message, "swarm_ports.probe", wanted)
    with ThreadPoolExecutor(len(message["calls"]) + 1) as pool:
        calls = [pool.submit(system.connect_error, host, port, message["seconds"]) for host, port in message["calls"]]
        heard = _exchange(message) if message["peers"] else set()
    return {"connected": [not call.result() for call in calls], "heard": sorted(heard)}
