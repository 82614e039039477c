"""A request as the launcher works with it: checked, and with what only this machine knows."""

from __future__ import annotations

import os
import socket
import sys
from dataclasses import replace

from .. import store, system
from ..errors import LaunchError
from ..protocol import Earlier, LaunchRequest, with_folders
from .group import network

# Each rank's output has a pipe, and one message carries them all to torchrun.
MOST_PROCS_PER_NODE = 240


def completed(request: LaunchRequest) -> LaunchRequest:
    """A run that is all on this machine chooses its own port and token."""
    if request.is_alone:
        port, *spares = request.ports if request.port else network.launcher_ports()
        request = replace(request, port=port, spare_ports=spares, token=request.token or os.urandom(32).hex())

    needs = [replace(need, runs=[_as_seen_here(need.runs[0], request.root)]) for need in request.needs]

    def filled(text: str) -> str:
        return with_folders(text, request.output, needs)

    request = replace(
        request,
        host=request.host or socket.gethostname(),
        boot=request.boot or system.boot(),
        python=request.python or sys.executable,
        ranks=sorted(request.ranks or range(request.nodes)),
        shared_output=request.shared_output and request.nodes > 1,
        script=request.script and filled(request.script),
        command=[*map(filled, request.command)],
        args=[*map(filled, request.args)],
        links={name: filled(target) for name, target in request.links.items()},
        env={name: filled(value) for name, value in request.env.items()},
    )
    _validate(request)
    return request


def _as_seen_here(earlier: Earlier, root: str) -> Earlier:
    """With no volume, each host has its own folders."""
    if root and (record := store.record_of(root, earlier)):
        return replace(earlier, output=record.output or "", cwd=record.cwd or "")
    return earlier


def _validate(request: LaunchRequest) -> None:
    if len(set(request.ranks) & set(range(request.nodes))) != len(request.ranks):
        raise LaunchError(f"The node ranks {request.ranks} do not fit a job of {request.nodes} nodes.")
    if request.procs is not None and not 1 <= request.procs <= MOST_PROCS_PER_NODE:
        raise LaunchError(f"procsPerNode is {request.procs}.", f"Use 1 to {MOST_PROCS_PER_NODE}, or auto.")
    if not request.is_alone and not (request.token and request.port):
        raise LaunchError("A run on several machines needs the same token and port on each.")
    for position, argument in enumerate(request.args, 1):
        _validate_text(f"Argument {position}", argument)
    for name, value in {**request.env, **request.secret_env}.items():
        if not name or "=" in name:
            raise LaunchError(f"{name!r} cannot name an environment variable.")
        _validate_text(f"The variable {name}", name + value)


def _validate_text(what: str, text: str) -> None:
    if "\0" in text:
        raise LaunchError(f"{what} contains a NUL character, which no program can receive.", "Remove it.")
    if len(os.fsencode(text)) > 128 * 1024 - 2:
        raise LaunchError(f"{what} is longer than 128 KiB, which no program can receive.", "Put it in a file.")
