"""The part "python": what a job needs from the system to run as a plain process."""

from __future__ import annotations

import os
import sys

from . import ledger, packages, privilege, system
from .system import HostError, Json


def _lacks_venv(request: Json) -> bool:
    return not request["python"] and not system.attempt([sys.executable, "-c", "import ensurepip"]).ok


def _must_linger(request: Json) -> bool:
    """When its last login ends, systemd deletes a user's shared memory and may end their jobs."""
    if not system.has_systemd() or request["uid"] == 0 or request["noRoot"]:
        return False
    logind = system.attempt(["systemctl", "is-active", "--quiet", "systemd-logind"]).ok
    return logind and not os.path.exists(f"/var/lib/systemd/linger/{request['login']}")


def to_install(request: Json) -> list[str]:
    return ["python3-venv"] if _lacks_venv(request) else []


def differences(request: Json) -> list[str]:
    found = ["python3-venv is not installed"] if _lacks_venv(request) else []
    return found + (["the user's lingering is turned off"] if _must_linger(request) else [])


def check(request: Json) -> None:
    if request["python"] and not system.which(os.path.expanduser(request["python"])):
        raise HostError(
            f"There is no Python at {request['python']}.",
            "Correct the python setting, or leave it out to have a virtualenv made.",
        )
    if _lacks_venv(request):
        packages.require_supported("Python's venv module")
        if request["noRoot"]:
            raise privilege.needs_root("Installing python3-venv", request["noRoot"])


def apply(request: Json) -> None:
    if _lacks_venv(request):
        packages.install(request, ["python3-venv"])
    if not request["noRoot"]:
        key = f"linger {request['login']}"
        if _must_linger(request) or ledger.get(key):
            ledger.put(key, sorted({*(ledger.get(key) or []), request["owner"]}))
            system.run(["loginctl", "enable-linger", request["login"]])


def remove(request: Json) -> None:
    key = f"linger {request['login']}"
    if not request["noRoot"] and ledger.get(key):
        others = [owner for owner in ledger.get(key) if owner != request["owner"]]
        if not others:
            system.attempt(["loginctl", "disable-linger", request["login"]])
        ledger.put(key, others or None)
