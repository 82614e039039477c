"""Does work as root, by starting this same program again under sudo."""

from __future__ import annotations

import base64
import json
import os
import shutil
import sys
from functools import lru_cache

from .. import system
from ..protocol import Json
from ..system import HostError
from . import installation, wire

_LONGEST_WORK = 3600


@lru_cache(maxsize=None)
def _sudo(password: str | None) -> tuple[list[str], str] | str:
    """The words to put before a command and the text to feed it first; or why sudo won't do."""
    if not system.which("sudo"):
        return "sudo is not installed"
    if system.attempt(["sudo", "-n", "-k", "true"]).ok:
        return ["sudo", "-n", "--"], ""
    if password is None:
        return "sudo wants a password, or does not allow this user"
    # Tried alone first: after a wrong password, sudo would take our request for further guesses.
    words = ["sudo", "-S", "-k", "-p", "", "--"]
    if system.attempt([*words, "true"], f"{password}\n").ok:
        return words, f"{password}\n"
    return "sudo refused the password, or does not allow this user"


def _way_to_root(message: Json) -> tuple[list[str], str] | str:
    if os.geteuid() == 0:
        return [], ""
    return _sudo(message.get("sudoPassword")) if message.get("sudo") else "sudo is turned off in the settings"


def obstacle(message: Json) -> str | None:
    """Why we cannot become root, if we cannot."""
    return way if isinstance(way := _way_to_root(message), str) else None


def prefix(message: Json, purpose: str) -> tuple[list[str], str]:
    """What to put before a command, and before its input, to run it as root."""
    if isinstance(way := _way_to_root(message), str):
        raise needs_root(purpose, way)
    return way


def needs_root(what: str, reason: str) -> HostError:
    return HostError(
        f"{what} needs root, but {reason}.",
        "Give the user sudo, set sudoPassword as a secret, or log in as root.",
    )


def _python(words: list[str], first: str) -> str:
    """The user's python3 may lie in a home folder on NFS, which is closed to root."""
    systems = shutil.which("python3", path=system.SYSTEM_PATH)
    if systems in (None, sys.executable) or system.attempt([*words, sys.executable, "-I", "-c", ""], first).ok:
        return sys.executable
    return str(systems)


def call_as_root(message: Json, verb: str, arguments: Json) -> Json:
    words, first = prefix(message, "Setting the host up")
    program = base64.b64encode(installation.use_bytecode(message["folder"]).read_bytes()).decode()
    argv = [*words, _python(words, first), *wire.CARRIED[1:], verb]
    stdin = f"{first}{program}\n{json.dumps(arguments)}\n"
    return wire.result_of(system.attempt(argv, stdin, timeout=_LONGEST_WORK))
