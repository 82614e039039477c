"""Boots Debian's own systemd in a lab host, with logind, polkit and user managers."""

import shlex
from pathlib import Path

from tests.support import until

DEBIAN = "systemd", "libpam-systemd", "dbus", "dbus-user-session", "polkitd"
# These reach for the kernel or the hardware, which are this machine's.
_MASKED = [
    *(f"systemd-{name}.service" for name in ("sysctl", "binfmt", "modules-load", "timesyncd", "random-seed", "pstore")),
    *("systemd-udevd.service", "systemd-udev-trigger.service", "proc-sys-fs-binfmt_misc.automount"),
    *(f"sys-{name}.mount" for name in ("kernel-config", "kernel-debug", "kernel-tracing", "fs-fuse-connections")),
    *("dev-hugepages.mount", "getty.target", "timers.target", "systemd-journald-audit.socket"),
]
# These only cost time on a system that is complete already.
_NEEDLESS = "ldconfig.service", "systemd-journal-catalog-update.service", "systemd-sysusers.service"
# Only the network's settings are the host's own, and Docker writes those. A read-only /sys also means "no udev".
_SHIELD = [
    "mount --bind /proc/sys/net /proc/sys/net",
    "mount --rbind /proc/sys /proc/sys",
    "mount -o remount,bind,ro /proc/sys",
    "mount -o remount,bind,ro /sys",
]
_COMPANIONS = {"docker": ["docker.socket"]}


def install(host, services) -> None:
    """Of what this machine has enabled, nothing starts on the host."""
    host.run(["sh", "-c", "rm -rf /etc/systemd/system/*.wants /etc/systemd/user/*.wants /var/log/journal/*"])
    masks = [f"system/{unit}" for unit in (*_MASKED, *_NEEDLESS)] + ["system-generators/systemd-sysv-generator"]
    for mask in (host.path(f"/etc/systemd/{each}") for each in masks):
        mask.parent.mkdir(exist_ok=True)
        mask.unlink(missing_ok=True)
        mask.symlink_to("/dev/null")
    units = ["remote-fs.target", *services, *(["docker.socket", "containerd"] if "docker" in services else [])]
    host.run(["systemctl", "--root=/", "enable", *units], env={"SYSTEMCTL_SKIP_SYSV": "1"})


def boot(host, after_mounting_proc) -> None:
    """systemd must be the first process, so it gets namespaces inside the host's. Commands enter those from now on."""
    start = "exec env container=lab /lib/systemd/systemd --system"
    script = " && ".join([*_SHIELD, shlex.join(after_mounting_proc), "mount --make-rshared /", start])
    pid = host.spawn("systemd", ["unshare", "--pid", "--fork", "--mount", "--mount-proc", "sh", "-c", script]).pid
    for _ in ("nsenter", "unshare"):
        pid = int(until(Path(f"/proc/{pid}/task/{pid}/children").read_text, 60, what="systemd"))
    host.pid = pid
    until(lambda: host.succeeds(["systemctl", "is-active", "multi-user.target"]), 120, what=f"systemd on {host.name}")
    # No target waits for a mount with nofail.
    until(lambda: ".mount " not in host.run(["systemctl", "list-jobs", "--full"]), 120, what=f"mounts on {host.name}")


def control(host, name, action) -> None:
    """Tests start a daemon more often than its unit allows, and a socket would start a stopped one again."""
    host.succeeds(["systemctl", "reset-failed", name])
    host.run(["systemctl", action, *(_COMPANIONS.get(name, []) if action == "stop" else []), name])
