"""A run's systemd unit, which starts its launcher or its container again after a reboot.

It is a unit of the user's own systemd, or else of the system's. There, only Docker's client and the unit's removal
run as root, and nothing that the user can write.
"""

from __future__ import annotations

import os
import pkgutil
import pwd
import re
import resource
import socket
from contextlib import suppress
from pathlib import Path
from typing import Sequence

from .. import linger, system
from ..launch import mounts
from ..protocol import Json, LaunchRequest
from ..store import Execution
from ..system import HostError
from . import privilege

_SYSTEM = Path("/etc/systemd/system")
_DISKS = ("/", "ext", "xfs", "btrfs", "zfs")
_LIMITS = ("MEMLOCK", "STACK", "NOFILE", "CORE")
# Beyond the grace: time to tell the other nodes.
_STOPS_WITHIN = 15


class Unit:
    def __init__(self, execution: Execution, *, of_system: bool) -> None:
        job, number = execution.folder.parts[-2:]
        self.name = f"trainup-{job}-{number}-{system.fingerprint(str(execution.folder))[:8]}.service"
        self.of_system, self._execution = of_system, execution
        self.file = (_SYSTEM if of_system else _home() / ".config/systemd/user") / self.name
        self.link = self.file.with_name("multi-user.target.wants" if of_system else "default.target.wants") / self.name

    def text(self, request: LaunchRequest, command: Sequence[str], container: Json | None = None) -> str:
        """For a container, `command` is only the check before its start. `container` has its `client` and `name`."""
        folder, pause = str(self._execution.folder), mounts.PAUSE
        # Hosts may share a home, and clones an id. But a host may get its name only late in its boot.
        is_shared = not self.of_system and not mounts.survey([str(_home())]).get(str(_home()), "/").startswith(_DISKS)
        hosts = filter(None, [(system.read_text("/etc/machine-id") or "").strip(), socket.gethostname() * is_shared])
        tries = int(request.rejoin_timeout / pause + 100) * (request.restarts + 1)
        what = f"execution {request.execution} of job {request.job}" if request.job else f"the queue of {request.owner}"
        unit = [f"Description=trainup: {what}"]
        unit += [f"ConditionHost={host}" for host in hosts]
        unit += ["StartLimitIntervalSec=infinity", f"StartLimitBurst={min(tries, 1 << 30)}"]
        unit += ["CollectMode=inactive-or-failed", "After=network.target remote-fs.target"]
        service = ["Restart=on-failure", f"RestartSec={pause}", "KillMode=mixed", "OOMPolicy=continue"]
        service += [
            f"TimeoutStopSec={int(request.stop_grace) + _STOPS_WITHIN}",
            "TasksMax=infinity",
            "IgnoreSIGPIPE=no",
        ]
        service += [*[f"User={os.getuid()}"] * self.of_system, *_as_this_login()]
        end = ["/bin/sh", "-c", (pkgutil.get_data(__package__, "unit_end.sh") or b"").decode(), "sh"]
        end += [folder, str(self.file), str(self.link), "--system" if self.of_system else "--user"]
        if container:
            unit += ["After=docker.service", "PartOf=docker.service"]
            service += [
                f"ExecStartPre={_line(command)}",
                f"ExecStart=+{_line([*container['client'], 'start', '--attach', container['name']])}",
                f"ExecStop=-{_line(['touch', str(self._execution.leave)])}",
            ]
            end += [*container["client"], "rm", "--force", container["name"]]
        else:
            service.append(f"ExecStart={_line(command)}")
        service.append(f"ExecStopPost=-+{_line(end)}")
        return "\n".join(["[Unit]", *unit, "", "[Service]", *service, ""])

    def start(self, message: Json, text: str) -> None:
        self._do(message, "install", text=text)

    def remove(self, message: Json) -> None:
        """Its run has ended. Mostly it has removed itself, but systemd remembers one that it has started at boot."""
        if os.path.lexists(self.file) or _remembers({"ofSystem": self.of_system}):
            self._do(message, "uninstall")
        if not self.of_system and self.link.parent.exists():
            with system.locked(_home()):
                system.remove_empty([self.link.parents[level] for level in (3, 2, 1, 0)])

    def _do(self, message: Json, verb: str, **more: str) -> None:
        about = {"file": str(self.file), "link": str(self.link), "ofSystem": self.of_system, **more}
        if self.of_system and os.geteuid():
            privilege.call_as_root(message, f"units.{verb}", about)
        else:
            {"install": install, "uninstall": uninstall}[verb](about)


def _home() -> Path:
    return Path(pwd.getpwuid(os.getuid()).pw_dir)


def _line(words: Sequence[str]) -> str:
    """By way of a shell, since systemd refuses many characters in a program's path."""

    def quoted(word: str) -> str:
        text = re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\x%02x" % ord(byte[0]), os.fsencode(word)).decode()
        return '"{}"'.format(text.replace("%", "%%").replace("$", "$$"))

    return " ".join(["/bin/sh", *map(quoted, ["-c", 'exec "$@"', "sh", *words])])


def _as_this_login() -> list[str]:
    """RDMA needs the limit on locked memory that an administrator has given to logins."""
    os.umask(umask := os.umask(0o077))
    limits = {name: resource.getrlimit(getattr(resource, f"RLIMIT_{name}")) for name in _LIMITS}
    lines = (
        f"Limit{name}={':'.join(str(each) if each >= 0 else 'infinity' for each in both)}"
        for name, both in limits.items()
    )
    return [f"UMask={umask:04o}", *lines]


def _systemctl(about: Json, *words: str) -> system.Result:
    runtime = {"XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}"}
    return system.attempt(["systemctl", *["--user"] * (not about["ofSystem"]), *words], env=runtime)


def _remembers(about: Json) -> bool:
    """Any run's unit that has ended. An earlier removal may have had to leave one."""
    return "trainup-" in _systemctl(about, "list-units", "--state=inactive,failed", "trainup-*.service").output


def install(about: Json) -> None:
    file, link = Path(about["file"]), Path(about["link"])
    with system.locked(_SYSTEM if about["ofSystem"] else _home()):
        if system.make_folders(link.parent) and not about["ofSystem"]:
            _systemctl(about, "daemon-reload")  # an old systemd looks only in folders that it has seen
        system.write_text(file, about["text"])
        system.delete(link)
        link.symlink_to(file)
    if not (started := _systemctl(about, "start", "--no-block", file.name)).ok:
        uninstall(about)
        raise HostError(f"systemd does not start the run's unit: {started.last_words}", "See `journalctl` there.")


def uninstall(about: Json) -> None:
    _systemctl(about, "stop", Path(about["file"]).name)
    for each in ("link", "file"):
        system.delete(about[each])
    from . import docker  # here, so that a start does not wait for it

    # Reloading the system's manager can take the GPUs away from running containers.
    is_harmless = not (about["ofSystem"] and system.attempt([*docker.CLIENT, "ps", "--quiet"]).output)
    if is_harmless and _remembers(about):
        _systemctl(about, "daemon-reload")


def lingers() -> bool:
    is_running = os.path.exists(f"/run/user/{os.getuid()}/systemd/private")
    return os.getuid() != 0 and is_running and linger.is_on(pwd.getpwuid(os.getuid()).pw_name)


def obstacle(message: Json) -> Json:
    """Why no run can have a unit here, if so. It changes nothing."""
    if not system.has_systemd():
        return {"why": "it has no systemd"}
    is_possible = lingers() or not privilege.obstacle(message) or linger.can_switch_on()
    return {"why": None if is_possible else "the user's lingering is off, and only root may turn it on"}


def choose(message: Json, execution: Execution, in_container: bool) -> Unit | None:
    """A container's is the system's where that can be, since only there can it follow Docker's own unit."""
    if not system.has_systemd():
        return None
    if (in_container or not lingers()) and not privilege.obstacle(message):
        return Unit(execution, of_system=True)
    if in_container:
        linger.claim(message["folder"], f"run.{message['job']}")
    return Unit(execution, of_system=False) if lingers() else None


def remove(message: Json, execution: Execution) -> None:
    if system.has_systemd():
        for of_system in (False, True):
            with suppress(HostError):  # with no root, a unit that was stopped by hand removes itself at the next boot
                Unit(execution, of_system=of_system).remove(message)
