"""The part "share": a folder served by Samba, to the cluster alone unless more is asked for."""

from __future__ import annotations

import os
import pwd
import re
import secrets
import tempfile

from .. import system
from ..protocol import Json
from ..system import HostError
from . import fstab, ledger, packages, privilege, services, tunnels

PATH = "/etc/samba/smb.conf"
_SERVER = "server settings"


def section(request: Json) -> str:
    settings = {
        "path": request["path"],
        "read only": "no",
        "force user": request["login"],
        "hosts allow": " ".join(["127.0.0.1", *request["clients"], *request["allow"]]),
        "hosts deny": "ALL",
        "browseable": "yes" if request["allow"] else "no",
        "case sensitive": "yes",
        # Files change behind Samba's back, since jobs on this host use the folder directly.
        "oplocks": "no",
        "level2 oplocks": "no",
        # As on Linux, a lock keeps out only other locks. Else a job could not read a file that it has locked itself.
        "strict locking": "no",
        "store dos attributes": "no",
        "map archive": "no",
    }
    if request["guest"]:
        settings["guest ok"] = "yes"
    else:
        # Only SMB3 can encrypt, so this also shuts out the older protocols.
        settings.update({"valid users": request["username"], "smb encrypt": "required"})
    return _section(request["share"], settings)


def _section(name: str, settings: dict[str, str]) -> str:
    return f"[{name}]\n" + "\n".join(f"   {key} = {value}" for key, value in settings.items())


def _server_section(users: Json) -> str:
    """Only for a Samba that trainup started. One that was running keeps its own settings."""
    settings = {"server min protocol": "SMB3", "smb ports": "445", "disable netbios": "yes"}
    if not any(user["open"] for user in users.values()):
        addresses = sorted({"127.0.0.1", *(user["address"] for user in users.values())})
        written = (tunnels.for_samba(each) if each in _tunnels(users) else each for each in addresses)
        settings.update({"interfaces": " ".join(written), "bind interfaces only": "yes"})
    if any(user["guest"] for user in users.values()):
        settings["map to guest"] = "bad user"
    return _section("global", settings)


def _tunnels(users: Json) -> list[str]:
    """The addresses on tunnels that Samba is bound to."""
    is_open = any(user["open"] for user in users.values())
    return [] if is_open else sorted({user["address"] for user in users.values() if user.get("tunnel")})


def _put_server_settings(users: Json) -> bool:
    """Return whether Samba must start anew for them."""
    tunnels.wait_at_boot(_tunnels(users))
    return ledger.put_block(PATH, _SERVER, _server_section(users))


def _account(username: str) -> str:
    """Samba's own record of the account, which changes with its password."""
    return system.fingerprint(system.attempt(["pdbedit", "-L", "-w", "-u", username]).output)


def _bind_line(request: Json) -> str:
    return fstab.line(request["path"], request["mount"], "none", ["bind", "nofail"])


def to_install(request: Json) -> list[str]:
    return [] if system.which("smbd") else ["samba"]


def differences(request: Json) -> list[str]:
    owner, found = request["owner"], []
    service = ledger.get("service smbd") or {}
    if not ledger.has_block(PATH, owner, section(request)):
        found.append(f"the share {request['share']} in {PATH} was changed")
    if service.get("ours") and not ledger.has_block(PATH, _SERVER, _server_section(service["users"])):
        found.append(f"trainup's server settings in {PATH} were changed")
    if not services.running("smbd"):
        found.append("Samba is not running")
    elif system.connect_error(request["address"], 445, within=0):
        found.append(f"Samba does not listen on {request['address']}")
    if (ledger.get(f"account {owner}") or {}).get("record") != _account(request["username"]):
        found.append(f"the Samba account {request['username']} was changed")
    if not os.path.isdir(request["path"]):
        found.append(f"{request['path']} is gone")
    if request["path"] != request["mount"]:
        found += fstab.differences(request["mount"], owner, _bind_line(request))
    return found


def check(request: Json) -> None:
    if request["noRoot"]:
        raise privilege.needs_root("Serving a share", request["noRoot"])
    if not system.which("smbd"):
        packages.require_supported("Samba")
    share, path, owner = request["share"], request["path"], request["owner"]
    heading = rf"^\s*\[\s*{re.escape(share)}\s*\]"
    if re.search(heading, ledger.without_block(PATH, owner), re.IGNORECASE | re.MULTILINE):
        raise HostError(
            f"{PATH} already has a share named {share}.",
            "Give the volume another name under share, or use that one with kind: smb.",
        )
    if path != request["mount"]:
        fstab.check_free(request["mount"], owner)
    _check_other_stacks(request)
    fstab.check_reach(path)
    may_write = ["runuser", "-u", request["login"], "--", "test", "-w", path]
    if os.path.exists(path) and not (os.path.isdir(path) and system.attempt(may_write).ok):
        raise HostError(
            f"{path} is not a folder that {request['login']} can write to.",
            f"Run `sudo chown {request['login']} {path}` there, or choose another path.",
        )


def _use(request: Json) -> Json:
    use = {"address": request["address"], "open": bool(request["allow"]), "guest": request["guest"]}
    return {**use, "path": request["path"], "tunnel": tunnels.has(request["address"])}


def _check_other_stacks(request: Json) -> None:
    path, service = request["path"], ledger.get("service smbd") or {"ours": False, "users": {}}
    users = service["users"]
    others = [owner for owner in users if owner != request["owner"]]
    if fstab.is_remote(path) or any(users[owner].get("path") == path for owner in others):
        raise HostError(
            f"{path} is a share already, of yours or of another stack.",
            "Choose another folder, or use it as it is with kind: shared.",
        )
    # Volumes of our own stack are protected by its own checks.
    other_stacks = [owner for owner in others if not owner.startswith(request["owner"].rpartition("/")[0] + "/")]
    wanted = {**users, request["owner"]: _use(request)}
    if service["ours"] and other_stacks and _server_section(wanted) != _server_section(users):
        raise HostError(
            f"Samba must restart to listen differently, which would cut off {', '.join(other_stacks)}.",
            "Serve this volume from another host, or use the same allow, guest and trainingAddress as that one.",
        )


def apply(request: Json) -> Json:
    owner, installed = request["owner"], bool(system.which("smbd"))
    service = services.claim("smbd", owner, installed, _use(request))
    if not installed:
        packages.install(request, ["samba"])
        # The package starts a name service that broadcasts, and that nobody here needs.
        for unwanted in ("nmbd", "samba-ad-dc"):
            services.stop(unwanted)
            services.set_enabled(unwanted, False)
    if system.make_folders(request["path"]):
        os.chown(request["path"], request["uid"], request["gid"])
        os.chmod(request["path"], 0o770)
    _validate(section(request))
    ledger.put_block(PATH, owner, section(request))
    password = _set_account(request)
    if service["ours"]:
        if _put_server_settings(service["users"]) or system.connect_error(request["address"], 445, within=0):
            services.stop("smbd")
        services.set_enabled("smbd", True)
    services.start("smbd")
    if system.connect_error(request["address"], 445, within=20):
        raise HostError(
            f"Samba does not listen on {request['address']}, port 445.",
            f"Look at `interfaces` in {PATH}, and at the logs in /var/log/samba.",
        )
    system.attempt(["smbcontrol", "smbd", "reload-config"])
    if request["path"] != request["mount"]:
        fstab.attach(request["mount"], owner, _bind_line(request), False, "")
    return {"password": password}


def _validate(text: str) -> None:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as draft:
        draft.write(text + "\n")
        draft.flush()
        result = system.attempt(["testparm", "--suppress-prompt", draft.name])
    # It exits 0 after a key that it does not know.
    if not result.ok or "Unknown parameter" in result.errors:
        raise HostError(f"Samba does not accept the share's settings:\n{result.errors.strip()}")


def _set_account(request: Json) -> str:
    """An account that can do nothing but open the share. Return its password."""
    key, username = f"account {request['owner']}", request["username"]
    noted = ledger.get(key) or {}
    given = request["secrets"].get("password")
    generated = None if given else noted.get("generated") or secrets.token_urlsafe(24)
    password = str(given or generated)
    entry = {"generated": generated, "password": system.fingerprint([username, password])}
    ledger.put(key, noted or {"generated": generated})
    try:
        pwd.getpwnam(username)
    except KeyError:
        nothing = ["-M", "-N", "-d", "/nonexistent", "-s", "/bin/false", "-g", str(request["gid"])]
        system.run(["useradd", "--system", *nothing, username])
    if noted != {**entry, "record": _account(username)}:
        system.run(["smbpasswd", "-s", "-a", username], f"{password}\n{password}\n")
        system.run(["smbpasswd", "-e", username])
        ledger.put(key, {**entry, "record": _account(username)})
    return password


def remove(request: Json) -> None:
    """The folder and its data stay."""
    if request["noRoot"]:
        raise privilege.needs_root("Removing a share", request["noRoot"])
    owner = request["owner"]
    if request["path"] != request["mount"]:
        fstab.detach(request["mount"], owner)
    if ledger.get(f"account {owner}"):
        system.attempt(["smbcontrol", "smbd", "close-share", request["share"]])
        system.attempt(["pdbedit", "--delete", "--user", request["username"]])
        system.attempt(["userdel", request["username"]])
        ledger.put(f"account {owner}", None)
    ledger.remove_block(PATH, owner)
    service = services.release("smbd", owner)
    if not service["users"]:
        ledger.remove_block(PATH, _SERVER)
        tunnels.wait_at_boot([])
    elif service["ours"]:
        _put_server_settings(service["users"])
    system.attempt(["smbcontrol", "smbd", "reload-config"])
