"""Boots Debian's own systemd in a lab host, with logind, polkit and user managers."""

from pathlib import Path

from tests.support import until

DEBIAN = "systemd", "libpam-systemd", "dbus", "dbus-user-session", "polkitd"
# These reach for the kernel or the hardware, which are this machine's.
_MASKED = [
    *(f"systemd-{name}.service" for name in ("sysctl", "binfmt", "modules-load", "timesyncd", "random-seed", "pstore")),
    *("systemd-udevd.service", "systemd-udev-trigger.service", "proc-sys-fs-binfmt_misc.automount"),
    *(f"sys-{name}.mount" for name in ("kernel-config", "kernel-debug", "kernel-tracing", "fs-fuse-connections")),
    *("dev-hugepages.mount", "getty.target", "timers.target"),
]
_BOOT = (
    "mount -o bind,ro /proc/sys /proc/sys && mount -o remount,bind,ro /sys && "
    "exec env container=lab /lib/systemd/systemd --system"
)


def install(host, services) -> None:
    host.run(["find", "/etc/systemd/system", "-name", "*.wants", "-prune", "-exec", "rm", "-r", "{}", "+"])
    for unit in _MASKED:
        host.path(f"/etc/systemd/system/{unit}").unlink(missing_ok=True)
        host.path(f"/etc/systemd/system/{unit}").symlink_to("/dev/null")
    host.run(["systemctl", "--root=/", "enable", *services])


def boot(host) -> None:
    """systemd must be the first process, so it gets namespaces inside the host's. Commands enter those from now on."""
    unshare = ["unshare", "--pid", "--fork", "--mount", "--mount-proc", "sh", "-c", _BOOT]
    pid = host.spawn("systemd", unshare).pid
    for _ in ("nsenter", "unshare"):
        pid = int(until(Path(f"/proc/{pid}/task/{pid}/children").read_text, 60, what="systemd"))
    host.pid = pid
    until(lambda: host.succeeds(["systemctl", "is-active", "multi-user.target"]), 120, what=f"systemd on {host.name}")
