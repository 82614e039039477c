"""What is on a host, found without any of trainup's code, to compare before and after."""

import hashlib
import json

from .host import USER

_WATCHED_FILES = "/etc/fstab", "/etc/samba/smb.conf", "/etc/docker/daemon.json", "/etc/passwd"
_PASSING = "sshd", "ps", "sudo", "smbd-notifyd", "cleanupd", "samba-bgqd"
_OURS = "-regextype", "egrep", "-regex", r".*/([^/]*trainup[^/]*|mount\.rclone)"


def _lines(host, *argv):
    return [line.strip() for line in host.run(argv).splitlines()]


def take(host) -> set[str]:
    """Everything but data, logs and installed packages, as lines like "h1 listens 0.0.0.0:22"."""
    return {f"{host.name} {kind} {item}" for kind, items in _look(host) for item in items}


def _look(host):
    for path in _WATCHED_FILES:
        if host.path(path).exists():
            content = hashlib.sha256(host.path(path).read_bytes()).hexdigest()
            yield f"has {path}", [f"{host.run(['stat', '-c', '%a %U:%G', path]).strip()} {content}"]
    yield "has", _lines(host, "find", "/etc", "/sbin/", "/var/lib", "/tmp", "/run", "/dev/shm", "-xdev", *_OURS)
    # Of the user's home, only the records and logs of closed runs, their folders and virtualenvs may stay.
    stays = ["-regextype", "egrep", "-regex", ".*/(runs|outputs|cwd|environments)", "-prune"]
    home = _lines(host, "find", f"/home/{USER}", *stays, "-o", "-type", "f", "-print")
    yield "has", home + _lines(host, "find", f"/home/{USER}", "-path", "*/runs/*", "-name", "scratch")
    # Docker keeps a handle on the host's network from its first use on.
    yield "mounts", set(_lines(host, "findmnt", "-rno", "TARGET,FSTYPE")) - {"/run/docker/netns/default nsfs"}
    yield "listens", [line.split()[4] for line in _lines(host, "ss", "-Hltun")]
    processes = [line.split(None, 1) for line in _lines(host, "ps", "-eo", "stat=,comm=")]
    yield "runs", [name for state, name in processes if state[0] != "Z" and name not in _PASSING]
    if host.succeeds(["pdbedit", "-L"]):
        yield "has the Samba user", _lines(host, "pdbedit", "-L")
    if host.succeeds(["docker", "info"]):
        yield "has the container", _lines(host, "docker", "ps", "-aq")
        about = json.loads(host.run(["docker", "info", "--format", "{{json .RegistryConfig}}"]))
        yield "trusts the registry", about["IndexConfigs"]
