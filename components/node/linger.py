"""Lets a run outlive the login that started it, under systemd.

At logout, logind may end the login's processes, and it ends the user's own systemd, with the terminals that run under
it. Lingering keeps only the latter, so a run needs both: lingering, and a scope of its own under the user's systemd.
"""

from __future__ import annotations

import os
import pwd
import shlex
from contextlib import suppress
from pathlib import Path

from . import system

_LOGIND = ["org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"]
_SCOPE = ["systemd-run", "--user", "--scope", "--quiet", "--collect", "--property=TasksMax=infinity"]
_TIMEOUT = 30


def _login() -> str:
    return pwd.getpwuid(os.getuid()).pw_name


def _is_logged_in() -> bool:
    """By logind, which gives each login this folder. Root's processes it leaves alone."""
    return system.has_systemd() and os.getuid() != 0 and os.path.isdir(os.environ.get("XDG_RUNTIME_DIR", ""))


def is_on(login: str) -> bool:
    return os.path.exists(f"/var/lib/systemd/linger/{login}")


def can_switch_on() -> bool:
    """Whether it is off, and polkit lets users change their own, as it does by default."""
    question = ["pkcheck", "--action-id", "org.freedesktop.login1.set-self-linger", "--process", str(os.getpid())]
    return _is_logged_in() and not is_on(_login()) and system.attempt(question, timeout=_TIMEOUT).ok


def peril() -> tuple[str, str] | None:
    """A message and a remedy, if logging out would end a run and only root can change that."""
    if not _is_logged_in() or is_on(login := _login()) or can_switch_on():
        return None
    under_own_systemd = f"/user@{os.getuid()}.service/" in (system.read_text("/proc/self/cgroup") or "")
    if not (under_own_systemd or _is_killed_at_logout(login)):
        return None
    message = f"systemd ends the processes of {login} at logout, and {login} may not turn lingering on."
    return message, f"Ask an administrator to run `loginctl enable-linger {login}`."


def _is_killed_at_logout(login: str) -> bool:
    settings = "KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers"
    answer = system.attempt(["busctl", "get-property", *_LOGIND, *settings], timeout=_TIMEOUT)
    if not answer.ok:
        return False
    # The lines read `b true` and `as 2 "ann" "bob"`.
    everyone, only, spared = (shlex.split(line) for line in answer.output.splitlines())
    return login not in spared[2:] and (login in only[2:] if only[2:] else everyone[1] == "true")


def _claims() -> Path:
    """Has a file for each that needs it, as long as it is on because of trainup. Machines may share a home."""
    return Path(pwd.getpwuid(os.getuid()).pw_dir, ".local/state/trainup", f"lingering-{system.machine()}")


def _claim_file(folder: str | Path, name: str) -> Path:
    return _claims() / system.fingerprint([os.path.realpath(folder), name])[:16]


def _switch(verb: str) -> bool:
    return system.attempt(["loginctl", "--no-ask-password", f"{verb}-linger", _login()], timeout=_TIMEOUT).ok


def claim(folder: str | Path, name: str) -> None:
    """Keep lingering on, if the user may, for what has that name in a stack's folder."""
    if not _is_logged_in():
        return
    # What cannot be noted could not be undone, and so is not done.
    with suppress(OSError), system.locked(_claims().parents[3]):
        is_due = can_switch_on()
        if is_due or _claims().exists():
            system.make_folders(_claims(), 0o700)
            system.write_text(_claim_file(folder, name), os.path.realpath(folder))
        if is_due:
            _switch("enable")


def release(folder: str | Path, name: str) -> None:
    """With the last claim, lingering is off again. A folder that was moved or deleted has no claim."""
    if not system.has_systemd():
        return
    with suppress(OSError), system.locked(_claims().parents[3]):
        for file in list(_claims().iterdir()):
            if file == _claim_file(folder, name) or not os.path.exists(system.read_text(file) or ""):
                system.delete(file)
        if not any(_claims().iterdir()) and _switch("disable"):
            system.remove_empty([_claims().parent, _claims()])


def own_scope() -> list[str]:
    """What to put before a command, so that it leaves the login. Without lingering it is safer where it is."""
    if not _is_logged_in() or not is_on(_login()):
        return []
    # By default, one rank that runs out of memory would end the launcher too. Before 253, systemd has no such policy.
    for words in ([*_SCOPE, "--property=OOMPolicy=continue", "--"], [*_SCOPE, "--"]):
        if system.attempt([*words, "true"], timeout=_TIMEOUT).ok:
            return words
    return []
