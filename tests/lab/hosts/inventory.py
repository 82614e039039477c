"""What is on a host, found without any of trainup's code, to compare before and after."""

import hashlib
import json
import re

from .. import LabError
from .host import COMMON, USER

_WATCHED_FILES = "/etc/fstab", "/etc/samba/smb.conf", "/etc/docker/daemon.json", "/etc/passwd"
_PASSING = "sshd", "ps", "sudo", "smbd-notifyd", "cleanupd", "samba-bgqd"
# What a login starts, or a question to logind, and systemd's children before they have their own names.
_OF_LOGINS = re.compile(r"systemd(-.*)?|\(.*\)|dbus-daemon|polkitd")
_PASSING_MOUNTS = re.compile(r"/run/user/\d+ tmpfs|/run/docker/netns/default nsfs")
_OF_SYSTEMD = "/etc/systemd/system", "/etc/systemd/user", "/etc/tmpfiles.d", "/var/lib/systemd/linger"
_OF_THE_USERS_SYSTEMD = f"/home/{USER}/.config/systemd", f"/home/{USER}/.local/share/systemd"
_OURS = "-regextype", "egrep", "-regex", r".*/([^/]*trainup[^/]*|mount\.rclone)"


def _lines(host, *argv):
    return [line.strip() for line in host.run(argv).splitlines()]


def _find(host, tops, *tests):
    there = [top for top in tops if host.path(top).exists()]
    return _lines(host, "find", *there, "-ignore_readdir_race", *tests) if there else []


def _units(host, *prefix, manager):
    listing = ["systemctl", manager, "list-units", "--all", "--plain", "--no-legend", "*trainup*"]
    names = [line.split()[0] for line in _lines(host, *prefix, *listing)]
    # Mounts are listed anyway, and the lab's own have the word in their paths.
    return [name for name in names if not name.endswith(".mount")]


def _users_units(host):
    """Asked without a login, which would start the manager."""
    uid = host.run(["id", "-u", USER]).strip()
    try:
        return _units(host, "runuser", "-u", USER, "--", "env", f"XDG_RUNTIME_DIR=/run/user/{uid}", manager="--user")
    except LabError:
        if host.succeeds(["systemctl", "is-active", f"user@{uid}"]):
            raise
        return []


def take(host) -> set[str]:
    """Everything but data, logs and installed packages, as lines like "h1 listens 0.0.0.0:22"."""
    return {f"{host.name} {kind} {item}" for kind, items in _look(host) for item in items}


def _look(host):
    for path in _WATCHED_FILES:
        if host.path(path).exists():
            content = hashlib.sha256(host.path(path).read_bytes()).hexdigest()
            yield f"has {path}", [f"{host.run(['stat', '-c', '%a %U:%G', path]).strip()} {content}"]
    yield "has", _find(host, ["/etc", "/sbin/", "/var/lib", "/tmp", "/run", "/dev/shm"], "-xdev", *_OURS)
    # Of the user's home, only the records and logs of closed runs, their folders and virtualenvs may stay.
    stays = ["-regextype", "egrep", "-regex", ".*/(runs|outputs|cwd|environments)", "-prune"]
    home = _lines(host, "find", f"/home/{USER}", *stays, "-o", "-type", "f", "-print")
    yield "has", home
    scratch = "-regextype", "egrep", "-regex", ".*/runs/.*/scratch(/.*)?"
    yield "has", _find(host, [f"/home/{USER}", "/root", "/var/lib/trainup", COMMON], *scratch)
    yield "has", _find(host, _OF_THE_USERS_SYSTEMD)
    if host.plan.systemd:
        # systemctl makes a target's folder of links as it needs one.
        yield "has", _find(host, _OF_SYSTEMD, "-mindepth", "1", "!", "(", "-type", "d", "-name", "*.target.wants", ")")
        yield "has loaded", _units(host, manager="--system")
        yield "has loaded for the user", _users_units(host)
    else:
        # Packages enable their units even where no systemd runs.
        yield "has", _find(host, _OF_SYSTEMD, "-mindepth", "1", "!", "-path", "*.target.wants*", "!", "-type", "l")
    # Docker keeps a handle on the host's network from its first use on.
    mounts = _lines(host, "findmnt", "-rno", "TARGET,FSTYPE")
    yield "mounts", [mount for mount in mounts if not _PASSING_MOUNTS.fullmatch(mount)]
    # containerd takes another port of the loopback at each start.
    yield "listens", [line.split()[4] for line in _lines(host, "ss", "-Hltunp") if '"containerd"' not in line]
    processes = [line.split(None, 1) for line in _lines(host, "ps", "-eo", "stat=,comm=")]
    alive = [name for state, name in processes if state[0] != "Z"]
    yield "runs", [name for name in alive if name not in _PASSING and not _OF_LOGINS.fullmatch(name)]
    if host.succeeds(["pdbedit", "-L"]):
        yield "has the Samba user", _lines(host, "pdbedit", "-L")
    if host.succeeds(["docker", "info"]):
        yield "has the container", _lines(host, "docker", "ps", "-aq")
        about = json.loads(host.run(["docker", "info", "--format", "{{json .RegistryConfig}}"]))
        yield "trusts the registry", about["IndexConfigs"]
