"""One lab host: a private, writable copy of this machine's system, with its own sshd."""

import os
import secrets
import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path

from tests.support import until

from .. import cgroups, packages
from ..sandbox import Sandbox
from . import mirror, systemd

USER = "alice"
PASSWORD = """it's a "$HOME" `pass` \\word;,#"""
OWN_DAEMON_JSON = '{\n\t"log-level":   "warn",\n\t"labels": ["owner=alice"]\n}'
OWN_SHARE = "\n[alice]\n   path = /home/alice\n   read only = no\n   ; her own share, with no final newline"
# Its first line also keeps Docker's init script from mounting control groups over ours.
OWN_FSTAB = "cgroup /sys/fs/cgroup tmpfs noauto 0 0\n# alice's own line, with no final newline"
# Kernel settings that no namespace separates.
MACHINE_WIDE = "/proc/sys/kernel", "/proc/sys/vm", "/proc/sys/fs", "/sys/kernel", "/sys/module"
BOOT_ID = "/proc/sys/kernel/random/boot_id"
COMMON = "/srv/common"
"""One folder that all hosts of a lab have, as from a file server."""

_SYSTEM_FOLDERS = "bin", "sbin", "lib", "usr", "etc", "var", "proc", "sys", "dev"
_DEVICES = "null", "zero", "full", "random", "urandom", "tty", "fuse"
_NOT_ON_A_HOST = [
    "/.dockerenv",
    "/etc/apt/apt.conf.d/20packagekit",
    "/etc/apt/sources.list",
    "/etc/apt/sources.list.d",
    "/etc/pip.conf",
    "/etc/ssh/sshd_config.d",
    "/usr/local/bin/docker",
    "/usr/sbin/policy-rc.d",
    "/var/lib/man-db/auto-update",
]


@dataclass(frozen=True)
class Plan:
    name: str
    number: int
    interfaces: tuple[str, str]
    bare: bool = False
    """It starts with neither Docker nor Samba."""
    systemd: bool = True
    shows: tuple[Path, ...] = ()
    """Folders of this machine that it has too, read-only."""


class Host(Sandbox):
    def __init__(self, plan: Plan, switch: Sandbox, public_key: str, docker_seed: Path | None):
        super().__init__(plan.name)
        self.plan = plan
        self.address = f"10.88.0.{10 + plan.number}"
        self.training_address = f"10.99.0.{10 + plan.number}"
        self._switch, self._public_key, self._docker_seed = switch, public_key, docker_seed

    def start(self):
        """Switch it on. Files are as they were when it was switched off, but for /tmp, which is empty."""
        first_boot = not (self.folder / "upper").exists()
        super().start()
        self._plug_in()
        if first_boot:
            self._make_disks()
        self._mount_root()
        if first_boot:
            self._install()
        self.write("/run/boot_id", f"{uuid.uuid4()}\n", 0o444)
        new_boot_id = ["mount", "-o", "bind,ro", "/run/boot_id", BOOT_ID]
        if self.plan.systemd:
            systemd.boot(self, after_mounting_proc=new_boot_id)
            return
        self.run(new_boot_id)
        self.succeeds(["mount", "-a"])
        for name in self._services:
            self.service(name, "start")
        if "docker" in self._services:
            until(lambda: self.succeeds(["docker", "info"]), 60, what=f"Docker on {self.name}")

    @property
    def _services(self) -> list[str]:
        """What its owner has set to start at boot."""
        return ["ssh"] if self.plan.bare else ["ssh", "smbd", *(["docker"] if self._docker_seed else [])]

    def service(self, name, action):
        if self.plan.systemd:
            systemd.control(self, name, action)
        else:
            self.spawn("services", ["service", name, action]).wait(120)

    def write(self, path, text, mode=0o644):
        self.run(["install", "-D", "-m", f"{mode:o}", "/dev/stdin", path], input=text)

    def read(self, path) -> str:
        return self.run(["cat", path])

    def as_user(self, argv, **options) -> str:
        return self.run(["runuser", "-u", USER, "--", *argv], **options)

    def give_gpus(self, count) -> list[str]:
        uuids = [f"GPU-{self.plan.number:08}-0000-0000-0000-{index:012}" for index in range(count)]
        self.write("/etc/lab-gpus", "\n".join(uuids))
        self.write("/usr/bin/nvidia-smi", (mirror.FILES / "nvidia-smi").read_text(), 0o755)
        return uuids

    def squash_root(self, point, source):
        """Mount a folder for the user alone. To root it is closed, like a private folder on NFS with root_squash."""
        self.run(["chmod", "666", "/dev/fuse"])
        self.run(["install", "-d", "-o", USER, point, source])
        self.as_user(["bindfs", "--no-allow-other", "-o", "nonempty", source, point])

    def add_tunnel(self, address):
        """An interface like Tailscale's or WireGuard's. Its packets take the office network."""
        self.run(["sh", "-c", "mkdir -p /dev/net && mknod /dev/net/tun c 10 200"])
        self.run(["ip", "tuntap", "add", "tailscale0", "mode", "tun"])
        self.run(["ip", "link", "set", "tailscale0", "up"])
        self.run(["ip", "address", "add", f"{address}/32", "dev", "tailscale0"])
        self.run(["ip", "route", "add", "100.64.0.0/10", "dev", self.plan.interfaces[0], "src", address])

    @property
    def host_key(self) -> str:
        return " ".join(self.read("/etc/ssh/ssh_host_ed25519_key.pub").split()[:2])

    def _plug_in(self):
        networks = ("office", self.address), ("training", self.training_address)
        for interface, (bridge, address) in zip(self.plan.interfaces, networks, strict=True):
            cable = f"cable{secrets.token_hex(4)}"
            far_end = ["peer", "name", interface, "netns", self.pid]
            # From outside the switch's process namespace, where the host's id means something.
            enter = ["nsenter", "--net", "--target", self._switch.pid]
            packages.run([*enter, "ip", "link", "add", cable, "type", "veth", *far_end])
            self._switch.run(["ip", "link", "set", cable, "master", bridge, "up"])
            # The same hardware address after a reboot, or neighbours would call the old one.
            hardware = "02:00:" + ":".join(f"{int(part):02x}" for part in address.split("."))
            self.run(["ip", "link", "set", interface, "address", hardware, "up"])
            self.run(["ip", "address", "add", f"{address}/24", "dev", interface])

    def _make_disks(self):
        for name in ("upper", "work", "root", "docker", "containerd"):
            (self.folder / name).mkdir()
        for entry in Path("/").iterdir():
            if entry.is_dir() and not entry.name.startswith(_SYSTEM_FOLDERS):
                (hidden := self.folder / "upper" / entry.name).mkdir()
                os.setxattr(hidden, "trusted.overlay.opaque", b"y")
        (self.folder / "upper/tmp").chmod(0o1777)
        # Or an installation on this machine would show through as one that was interrupted.
        (journal := self.folder / "upper/var/lib/dpkg/updates").mkdir(parents=True)
        os.setxattr(journal, "trusted.overlay.opaque", b"y")
        shutil.copy("/var/lib/dpkg/status", journal.parent)
        if self._docker_seed:
            packages.run(["cp", "-al", self._docker_seed / "overlay2", self.folder / "docker"])
            shutil.copytree(self._docker_seed / "image", self.folder / "docker/image")

    def _mount_root(self):
        root, torch = self.folder / "root", packages.torch_env()
        layers = f"lowerdir=/,upperdir={self.folder}/upper,workdir={self.folder}/work"

        def mount(target, *how):
            self.run(["mount", "--mkdir", *how, f"{root}{target}"])

        mount("", "-t", "overlay", "-o", layers, "disk")
        self.run(["find", root / "tmp", "-mindepth", "1", "-delete"])
        mount("/proc", "-t", "proc", "proc")
        mount("/sys", "-t", "sysfs", "sysfs")
        for setting in MACHINE_WIDE:
            mount(setting, "-o", "bind,ro", f"{root}{setting}")
        for command in cgroups.mount_commands(f"{root}/sys/fs/cgroup"):
            self.run(command)
        for target, mode in ("/dev", 755), ("/run", 755), ("/dev/shm", 1777), ("/run/lock", 1777):
            mount(target, "-t", "tmpfs", "-o", f"mode={mode}", "tmpfs")
        mount("/dev/pts", "-t", "devpts", "-o", "newinstance,ptmxmode=666,mode=620,gid=5", "pts")
        self.run(["cp", "-a", *(f"/dev/{name}" for name in _DEVICES), root / "dev"])
        links = {"ptmx": "pts/ptmx", "fd": "/proc/self/fd"}
        links |= {f"std{name}": f"fd/{n}" for n, name in enumerate(["in", "out", "err"])}
        for name, target in links.items():
            self.path(root / "dev" / name).symlink_to(target)
        # Docker's own overlays cannot rest on an overlay.
        for name in ("docker", "containerd"):
            mount(f"/var/lib/{name}", "--bind", self.folder / name)
        for folder in (torch, *self.plan.shows):
            mount(folder, "-o", "bind,ro", folder)
        (common := self._switch.folder / "common").mkdir(exist_ok=True)
        mount(COMMON, "--bind", common)
        self.run(["mkdir", root / "run/old"])
        self.run(["pivot_root", root, root / "run/old"])
        self.run(["umount", "--lazy", "/run/old"])
        self.run(["mount", "--make-rshared", "/"])

    def _install(self):
        self.run(["rm", "-rf", *_NOT_ON_A_HOST, *Path("/etc/ssh").glob("ssh_host_*")])
        files = {
            "/etc/hostname": f"{self.name}\n",
            "/etc/hosts": f"127.0.0.1 localhost\n127.0.1.1 {self.name}\n",
            "/etc/resolv.conf": "nameserver 127.0.0.1\n",
            "/etc/machine-id": f"{secrets.token_hex(16)}\n",
            "/etc/fstab": OWN_FSTAB,
            "/etc/ssh/sshd_config": "UsePAM yes\nPasswordAuthentication yes\n",
            # Docker's init script asks for limits that a sandbox may not raise.
            "/usr/lib/lsb/init-functions.d/00-lab": "ulimit() { :; }\n",
            "/etc/dpkg/dpkg.cfg.d/lab": "force-unsafe-io\n",
        }
        for path, text in files.items():
            self.write(path, text)
        for kind in ("ed25519", "ecdsa"):
            self.run(["ssh-keygen", "-q", "-N", "", "-t", kind, "-f", f"/etc/ssh/ssh_host_{kind}_key"])
        # The user's id differs from host to host, as it does where accounts were made by hand.
        self.run(["useradd", "-m", "-s", "/bin/bash", "-u", 2000 + self.plan.number, USER])
        self.run(["chpasswd", "-c", "SHA512"], input=f"{USER}:{PASSWORD}\n")
        self.write("/etc/sudoers.d/lab", f"{USER} ALL=(ALL) NOPASSWD: ALL\n", 0o440)
        self.write(f"/home/{USER}/.ssh/authorized_keys", self._public_key, 0o600)
        self.run(["chown", "-R", f"{USER}:", f"/home/{USER}"])
        if self.plan.bare:
            purge = ["dpkg", "--purge", "--no-triggers", *mirror.REMOVABLE]
            self.run(purge, env={"DEBIAN_FRONTEND": "noninteractive"})
        else:
            self.write("/etc/docker/daemon.json", OWN_DAEMON_JSON)
            self.write("/etc/samba/smb.conf", self.read("/etc/samba/smb.conf") + OWN_SHARE)
        if self.plan.systemd:
            systemd.install(self, self._services)
        if self.plan.number == 1:
            self.run(["usermod", "-aG", "docker", USER])
