"""Daemons, with and without systemd. One that trainup started stops when its last user leaves."""

from __future__ import annotations

from .. import system
from ..protocol import Json
from . import ledger

# Samba's unit has another name outside Debian, and a socket would start Docker again.
_OTHER_NAMES = {"smbd": "smb"}
_COMPANIONS = {"docker": ["docker.socket"]}


def unit(name: str) -> str:
    known = system.attempt(["systemctl", "cat", f"{name}.service"]).ok
    return f"{name if known else _OTHER_NAMES.get(name, name)}.service"


def running(name: str) -> bool:
    if system.has_systemd():
        return system.attempt(["systemctl", "is-active", "--quiet", unit(name)]).ok
    return system.attempt(["service", name, "status"]).ok


def start(name: str) -> None:
    if system.has_systemd():
        system.attempt(["systemctl", "reset-failed", unit(name)])
        system.run(["systemctl", "start", unit(name)], remedy=f"See: journalctl -u {name}")
    elif not running(name):
        system.run(["service", name, "start"], remedy=f"See its log under /var/log ({name}).")


def stop(name: str) -> None:
    if system.has_systemd():
        system.attempt(["systemctl", "stop", *_COMPANIONS.get(name, []), unit(name)])
    else:
        system.attempt(["service", name, "stop"])


def restart(name: str) -> None:
    """In two steps, since an init script's own restart fails silently on a stopped daemon."""
    stop(name)
    start(name)


def set_enabled(name: str, enabled: bool) -> None:
    """Whether it starts at boot."""
    if not system.has_systemd():
        system.attempt(["update-rc.d", name, "enable" if enabled else "disable"])
    elif _enabled(name) != enabled:
        # Reloading systemd can take the GPUs away from running containers.
        units = [*_COMPANIONS.get(name, []), unit(name)]
        system.attempt(["systemctl", "--no-reload", "enable" if enabled else "disable", *units])


def _enabled(name: str) -> bool:
    return system.attempt(["systemctl", "is-enabled", "--quiet", unit(name)]).ok


def claim(name: str, owner: str, installed: bool, note: object = True) -> Json:
    """Note, before touching it, that `owner` uses the daemon and how the daemon was found."""
    entry: Json = ledger.get(f"service {name}") or {
        "ours": not (installed and running(name)),
        "enabled": installed and (not system.has_systemd() or _enabled(name)),
        "users": {},
    }
    entry["users"][owner] = note
    ledger.put(f"service {name}", entry)
    return entry


def release(name: str, owner: str, needed_by_others: bool = False) -> Json:
    """Return the daemon's entry without that user. With no user left, it is as it was found."""
    entry: Json = ledger.get(f"service {name}") or {"ours": False, "users": {}}
    entry["users"].pop(owner, None)
    if entry["ours"] and not entry["users"] and not needed_by_others:
        stop(name)
        if not entry["enabled"]:
            set_enabled(name, False)
    ledger.put(f"service {name}", entry if entry["users"] else None)
    return entry
