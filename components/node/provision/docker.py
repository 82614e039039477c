"""The part "docker": an engine that runs, with our settings in daemon.json, ready for GPUs."""

from __future__ import annotations

import ipaddress
import json
import os
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

from .. import system
from ..protocol import Json
from ..system import HostError, Result
from . import daemon_json, ledger, nvidia, packages, privilege, services
from .daemon_json import PATH, Leaf

SOCKET = "/var/run/docker.sock"
# Whatever context or DOCKER_HOST the user prefers, this host's own engine is meant.
CLIENT = ["docker", "--host", f"unix://{SOCKET}"]
INFO = ("info", "--format", "{{json .}}")
_SNAP = "/snap/docker/current", "/var/snap/docker/current"
_RELOADABLE = {"insecure-registries", "registry-mirrors", "runtimes"}


def info() -> Json | None:
    return parse_info(system.attempt([*CLIENT, *INFO], timeout=30))


def parse_info(result: Result) -> Json | None:
    """What the engine says of itself. A client alone is no proof of an engine."""
    with suppress(ValueError):
        answer: Json = json.loads(result.output)
        if answer.get("ServerVersion"):
            return answer
    return None


def needs_root(reason: str) -> HostError:
    error = privilege.needs_root("Using Docker", reason)
    return HostError(error.message, f"{error.remedy} Or add the user to the group docker.")


def _containers() -> list[str]:
    listing = system.attempt([*CLIENT, "ps", "--format", "{{.Names}}"])
    if listing.status == system.TIMED_OUT or (not listing.ok and info()):
        raise HostError(f"Docker does not say whether containers run: {listing.last_words}", "Try again later.")
    return listing.output.split()


def _installed() -> bool:
    return bool(system.which("docker") and (system.which("dockerd") or info()))


def _is_a_snap() -> bool:
    """Also one that is stopped, or not on the PATH. One that is left unused beside another engine does not count."""
    if not any(os.path.exists(path) for path in _SNAP):
        return False
    if os.path.basename(os.path.realpath(system.which("docker") or "snap")) == "snap":
        return True
    about = info()
    return str(about["DockerRootDir"]).startswith("/var/snap/") if about else not system.which("dockerd")


class _Change:
    """What daemon.json must become when `owner` wants `settings`, or has left (None)."""

    def __init__(self, owner: str, settings: Json | None) -> None:
        noted = (ledger.get("daemon.json") if os.geteuid() == 0 else None) or {}
        self.before = daemon_json.parse(system.read_text(PATH))
        self.claims: dict[str, list[Leaf]] = {**noted.get("claims", {})}
        self.claims.pop(owner, None)
        added = noted.get("added", [])
        if settings is not None:
            self.claims[owner] = daemon_json.leaves(settings) + self._gpu_runtime(added)
        wanted = [leaf for claim in self.claims.values() for leaf in claim]
        self.after, self.added = daemon_json.merge(self.before, added, wanted)
        keys = {*self.before, *self.after}
        self.keys = sorted(key for key in keys if self.before.get(key) != self.after.get(key))
        self.unapplied = sorted({*self.keys, *noted.get("unapplied", [])})
        self.old_bridge: str | None = noted.get("bridge")
        """The default bridge's address before we moved it."""

    def _gpu_runtime(self, added: list[Leaf]) -> list[Leaf]:
        runtime = daemon_json.leaves(nvidia.RUNTIME)
        users_own = "nvidia" in (self.before.get("runtimes") or {}) and runtime[0] not in added
        # --gpus works without it, so it is not worth asking for root.
        return runtime if os.geteuid() == 0 and not users_own and nvidia.gpus() else []

    def note(self, applied: bool) -> None:
        unapplied = [] if applied else self.unapplied
        entry = {"claims": self.claims, "added": self.added, "unapplied": unapplied, "bridge": self.old_bridge}
        ledger.put("daemon.json", entry if self.claims else None)

    def write(self) -> None:
        text = daemon_json.render(self.after) if self.keys else system.read_text(PATH) or ""
        if not self.added:
            ledger.restore(PATH, text, daemon_json.same)
        elif self.keys:
            ledger.edit(PATH, text)


def to_install(request: Json) -> list[str]:
    return ([] if _installed() else ["docker.io"]) + ([nvidia.TOOLKIT] if nvidia.toolkit_missing() else [])


def differences(request: Json) -> list[str]:
    if _is_a_snap() or not _installed():
        return ["Docker Engine is not installed"]
    found = [] if info() else ["Docker is not running"]
    if nvidia.toolkit_missing():
        found.append("the NVIDIA container toolkit is not installed")
    keys = _Change(request["owner"], request["settings"]).unapplied
    return found + ([f"{PATH} needs changes to {', '.join(keys)}"] if keys else [])


def check(request: Json) -> None:
    if _is_a_snap():
        raise HostError(
            f"Docker is installed as a snap, which ignores {PATH} and cannot mount trainup's folders or volumes.",
            "Remove it with `sudo snap remove docker`, which also removes its images and containers. "
            "trainup then installs the distribution's Docker. Or use runtime: process.",
        )
    # To such a user an engine that runs looks like one that does not.
    if request["noRoot"] and os.path.exists(SOCKET) and not os.access(SOCKET, os.W_OK):
        raise needs_root(request["noRoot"])
    change = _Change(request["owner"], request["settings"])
    if not _installed():
        packages.require_supported("Docker Engine")
    if request["noRoot"] and (found := differences(request)):
        raise privilege.needs_root(f"Setting Docker up ({'; '.join(found)})", request["noRoot"])
    reasons = sorted(set(change.unapplied) - _RELOADABLE)
    if nvidia.toolkit_missing():
        packages.require_supported("The NVIDIA container toolkit")
        reasons.append("the NVIDIA container toolkit")
    containers = _containers() if reasons else []
    if containers:
        raise HostError(
            f"Docker must restart for {', '.join(reasons)}, which would end these containers: {', '.join(containers)}.",
            "Let them finish or stop them, and try again.",
        )


def apply(request: Json) -> None:
    if request["noRoot"]:
        return
    installed = _installed()
    # An engine that answers was started by someone, under whatever name.
    if not info() or ledger.get("service docker"):
        services.claim("docker", request["owner"], installed)
        # Docker's unit starts containerd's, and does not stop it.
        if system.has_systemd():
            services.claim("containerd", request["owner"], bool(system.which("containerd")))
    change = _Change(request["owner"], request["settings"])
    new_toolkit = nvidia.toolkit_missing()
    if new_toolkit:
        nvidia.install_toolkit(request)
    if installed and change.keys:
        _validate(change.after)
    # Written before a first installation, whose first start would otherwise take 172.17/16.
    previous_text, previous_note = system.read_text(PATH), ledger.get("daemon.json")
    if "bip" in change.keys and not change.old_bridge:
        change.old_bridge = _bridge_address()
    change.note(applied=False)
    change.write()
    if not installed:
        apparmor = system.read_text("/sys/module/apparmor/parameters/enabled") == "Y\n"
        extras = ["docker-cli", *(["apparmor"] if apparmor else [])]
        packages.install(request, ["docker.io"], if_offered=extras)
    try:
        _take_effect(change, restart=installed and (new_toolkit or bool(change.unapplied)))
    except HostError:
        if installed and change.keys:
            system.write_text(PATH, previous_text or "{}\n")
            ledger.put("daemon.json", previous_note)
            with suppress(HostError):
                services.restart("docker")
        raise
    change.note(applied=True)
    if ledger.get("service docker"):
        services.set_enabled("docker", True)


def remove(request: Json) -> None:
    if request["noRoot"]:
        return
    change = _Change(request["owner"], None)
    change.write()
    busy = bool(_containers())
    change.note(applied=not busy)
    services.release("docker", request["owner"], needed_by_others=busy)
    if ledger.get("service containerd"):
        services.release("containerd", request["owner"], needed_by_others=services.running("docker"))
    if change.keys and info():
        _take_effect(change, restart=True)


def _bridge_address() -> str | None:
    template = "{{range .IPAM.Config}}{{.Subnet}} {{end}}"
    subnets = system.attempt([*CLIENT, "network", "inspect", "--format", template, "bridge"], timeout=30).output
    networks = [ipaddress.ip_network(each, strict=False) for each in subnets.split() if "." in each]
    return f"{networks[0][1]}/{networks[0].prefixlen}" if networks else None


def _take_effect(change: _Change, restart: bool) -> None:
    """Have Docker run with the file as it is. A busy engine only rereads what it can."""
    if restart and _containers():
        os.kill(int(Path("/var/run/docker.pid").read_text()), signal.SIGHUP)
    elif restart and change.old_bridge and "bip" in change.unapplied and "bip" not in change.after:
        _restart_with(change.after, bip=change.old_bridge)
    elif restart:
        services.restart("docker")
    elif not info():
        services.start("docker")
    if not system.wait_until(info, 60):
        raise HostError(
            "Docker does not answer after its start.",
            "See `journalctl -u docker` or /var/log/docker.log on the host.",
        )


def _restart_with(settings: Json, bip: str) -> None:
    """Docker remembers its bridge's address, so it gets the old one back only by being told it once."""
    text, folders = system.read_text(PATH), system.make_folders(Path(PATH).parent)
    try:
        system.write_text(PATH, daemon_json.render({**settings, "bip": bip}))
        services.restart("docker")
        system.wait_until(info, 60)
    finally:
        if text is None:
            system.delete(PATH)
            system.remove_empty(folders)
        else:
            system.write_text(PATH, text)


def _validate(settings: Json) -> None:
    """Engines before 23 cannot check a file. For them the start is the test, and can be undone."""
    if "--validate" in system.attempt(["dockerd", "--help"]).output:
        with tempfile.NamedTemporaryFile("w", suffix=".json") as draft:
            draft.write(daemon_json.render(settings))
            draft.flush()
            remedy = f"{PATH} is unchanged. Mend it, or the settings under docker."
            system.run(["dockerd", "--validate", "--config-file", draft.name], remedy=remedy)
