"""The part "mount": an SMB or NFS export, by the kernel where it can and else by rclone."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from .. import system
from ..protocol import Json
from ..system import HostError
from . import fstab, ledger, packages, privilege

_CREDENTIALS = Path("/etc/trainup")
_RCLONE_HELPER = "/sbin/mount.rclone"
# systemd's own test. Without it, an entry that asks for an automount is never mounted.
_AUTOFS = "/dev/autofs"
# No caching: a rank must see at once what a rank on another host has written.
_RCLONE_OPTIONS = ["vfs_cache_mode=off", "dir_cache_time=0s", "attr_timeout=0s", "args2env"]
_NEEDS = {
    "cifs": ("mount.cifs", ["cifs-utils"]),
    "nfs": ("mount.nfs", ["nfs-common"]),
    "rclone": ("rclone", ["rclone", "fuse3"]),
}


def _kernel_has(name: str) -> bool:
    loaded = name in (system.read_text("/proc/filesystems") or "").split()
    return loaded or system.attempt(["modprobe", "--dry-run", name]).ok


def _method(request: Json) -> str:
    if request["protocol"] == "nfs":
        return "nfs"
    return "cifs" if _kernel_has("cifs") else "rclone"


def _credentials_file(request: Json) -> Path:
    return _CREDENTIALS / f"{system.fingerprint(request['owner'])[:16]}.credentials"


def _at_boot(automount: bool) -> list[str]:
    """The host must boot when the server is off. A container that starts before the mount would never see it."""
    return ["_netdev", "nofail", "x-systemd.automount" if automount else "x-systemd.before=docker.service"]


def fstab_line(request: Json, method: str, automount: bool | None = None) -> str:
    at_boot = _at_boot(os.path.exists(_AUTOFS) if automount is None else automount)
    server, path, point = request["server"], request["path"], request["mount"]
    if method == "nfs":
        source = f"[{server}]:{path}" if ":" in server else f"{server}:{path}"
        return fstab.line(source, point, "nfs", [*at_boot, *request["options"]])
    file, owner = _credentials_file(request), [f"uid={request['uid']}", f"gid={request['gid']}"]
    if method == "cifs":
        login = f"credentials={file}" if request["username"] else "guest"
        options = [login, "vers=3", *owner, "file_mode=0770", "dir_mode=0770", *at_boot]
        options += ["mfsymlinks"] if request.get("symlinks") else []
        return fstab.line(f"//{server}/{path}", point, "cifs", [*options, *request["options"]])
    access = ["allow_other", "default_permissions", "umask=007", *owner]
    access += ["ro"] if "ro" in request["options"] else []
    options = [f"config={file}", *_RCLONE_OPTIONS, *access, *at_boot]
    return fstab.line(f"trainup:{path}", point, "rclone", options)


def _credentials(request: Json, method: str) -> str:
    user, domain = request["username"], request["domain"]
    password = request["secrets"].get("password", "")
    if method == "cifs":
        return f"username={user}\npassword={password}\n" + (f"domain={domain}\n" if domain else "")
    hidden = system.run(["rclone", "obscure", "-"], f"{password}\n").strip() if password else ""
    settings = {"type": "smb", "host": request["server"], "user": user or "guest", "pass": hidden}
    settings["domain"] = domain or "WORKGROUP"
    return "[trainup]\n" + "".join(f"{key} = {value}\n" for key, value in settings.items())


def _credentials_intact(request: Json) -> bool:
    file, noted = _credentials_file(request), ledger.get(f"credentials {request['owner']}")
    if not noted or noted["file"] != system.fingerprint(system.read_text(file)):
        return False
    return stat.S_IMODE(file.stat().st_mode) == 0o600


def packages_for(protocol: str) -> list[str]:
    """Whatever the host's kernel has."""
    return [name for method, (_, names) in _NEEDS.items() if (method == "nfs") == (protocol == "nfs") for name in names]


def to_install(request: Json) -> list[str]:
    method = _method(request)
    program, names = _NEEDS[method]
    return names if not system.which(program) or (method == "rclone" and not system.which("fusermount")) else []


def differences(request: Json) -> list[str]:
    method = _method(request)
    found = fstab.differences(request["mount"], request["owner"], fstab_line(request, method))
    if method != "nfs" and not _credentials_intact(request):
        found.append(f"the credentials for {request['mount']} were changed")
    return found


def check(request: Json) -> None:
    if request["noRoot"]:
        raise privilege.needs_root(f"Mounting {request['mount']}", request["noRoot"])
    fstab.check_free(request["mount"], request["owner"])
    method = _method(request)
    if method == "nfs" and not _kernel_has("nfs"):
        raise HostError("The kernel has no NFS client.", "Use a kernel that has, or kind: smb.")
    if method == "rclone" and not os.path.exists("/dev/fuse"):
        raise HostError(
            "The kernel has neither CIFS nor FUSE, so it cannot mount an SMB share.",
            "Install the kernel's extra modules (linux-modules-extra on Ubuntu).",
        )
    if not system.which(_NEEDS[method][0]):
        packages.require_supported(_NEEDS[method][0])


def apply(request: Json) -> None:
    method = _method(request)
    if names := to_install(request):
        packages.install(request, names)
    if method == "rclone":
        _prepare_rclone()
    new_login = method != "nfs" and _store_credentials(request, method)
    remedy = f"Check that {request['server']} is up and lets this host in, and the credentials."
    # Nobody has asked for the links or the way to mount at boot, so neither may take the mount from under a job.
    alike = [
        fstab_line(each, method, way) for each in (request, {**request, "symlinks": False}) for way in (True, False)
    ]
    fstab.attach(request["mount"], request["owner"], fstab_line(request, method), new_login, remedy, good_enough=alike)


def _store_credentials(request: Json, method: str) -> bool:
    """Return whether a mount that exists was made with other credentials."""
    key, file = f"credentials {request['owner']}", _credentials_file(request)
    login = [method, *(request[name] for name in ("server", "username", "domain"))]
    meaning = system.fingerprint([*login, request["secrets"].get("password")])
    changed: bool = (ledger.get(key) or {}).get("meaning") != meaning
    if changed or not _credentials_intact(request):
        text = _credentials(request, method)
        system.make_folders(_CREDENTIALS, 0o700)
        system.write_text(file, text, 0o600)
        ledger.put(key, {"meaning": meaning, "file": system.fingerprint(text)})
    return changed


def _prepare_rclone() -> None:
    if "smb" not in system.run(["rclone", "help", "backends"]).split():
        raise HostError(
            "The kernel has no CIFS, and this rclone is too old to stand in for it.",
            "Install rclone 1.60 or newer, or the kernel's extra modules.",
        )
    if not os.path.exists(_RCLONE_HELPER):
        ledger.put("rclone helper", True)
        system.delete(_RCLONE_HELPER)
        os.symlink(str(system.which("rclone")), _RCLONE_HELPER)


def remove(request: Json) -> None:
    if request["noRoot"]:
        raise privilege.needs_root(f"Unmounting {request['mount']}", request["noRoot"])
    fstab.detach(request["mount"], request["owner"])
    system.delete(_credentials_file(request))
    ledger.put(f"credentials {request['owner']}", None)
    system.remove_empty([_CREDENTIALS])
    if ledger.get("rclone helper") and not _CREDENTIALS.exists():
        system.delete(_RCLONE_HELPER)
        ledger.put("rclone helper", None)
