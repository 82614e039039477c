"""A virtual machine with Debian's kernel, for its CIFS and NFS. It has no network, and a private copy of our files."""

import shutil
from pathlib import Path

from .. import packages
from ..cache import cached, locked

# Unpacked, and never installed on this machine.
_EXTRAS = "kmod", "nfs-common", "nfs-kernel-server", "libnfsidmap1", "libevent-core-2.1-7"
_INIT = """#!/busybox sh
for module in /modules/*; do /busybox insmod "$module"; done
/busybox mkdir /system /changes /new
/busybox mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 system /system
/busybox mount -t tmpfs changes /changes
/busybox mkdir /changes/upper /changes/work
/busybox mount -t overlay -o lowerdir=/system,upperdir=/changes/upper,workdir=/changes/work disk /new
for each in proc:proc sysfs:sys devtmpfs:dev tmpfs:run tmpfs:srv; do
    /busybox mount -t "${each%:*}" none "/new/${each#*:}"
done
exec /busybox switch_root /new /bin/sh "$script"
"""
_SCRIPT = """export PATH=/usr/sbin:/usr/bin:/sbin:/bin
tar -C "{kit}/extras" -c . | tar -C / -x --keep-directory-symlink
mount --mkdir --bind "{kit}/kernel/lib/modules" /lib/modules
ip link set lo up
hostname localhost
{command}
echo o >/proc/sysrq-trigger
read -r never
"""


def _build(kit: Path) -> None:
    (kit / "initrd/modules").mkdir(parents=True)
    with locked("apt"):
        packages.apt_update()
        depends = packages.run(["apt-cache", "depends", "linux-image-amd64"]).split()
        packages.apt_get("download", depends[depends.index("Depends:") + 1], *_EXTRAS, cwd=kit)
    for deb in kit.glob("*.deb"):
        packages.run(["dpkg-deb", "--extract", deb, kit / ("kernel" if deb.name.startswith("linux") else "extras")])
        deb.unlink()
    [version] = [each.name for each in (kit / "kernel/lib/modules").iterdir()]
    for name in ("depmod", "modprobe"):
        (kit / name).symlink_to("extras/bin/kmod")
    packages.run([kit / "depmod", "-b", kit / "kernel", version])
    wanted = ["--show-depends", "-a", "virtio_pci", "9pnet_virtio", "9p", "overlay"]
    lines = packages.run([kit / "modprobe", "-d", kit / "kernel", "-S", version, *wanted]).splitlines()
    for index, module in enumerate(dict.fromkeys(line.split()[1] for line in lines if line.startswith("insmod"))):
        shutil.copy(module, kit / f"initrd/modules/{index:02}.ko")
    shutil.copy("/bin/busybox", kit / "initrd")
    (kit / "initrd/init").write_text(_INIT)
    (kit / "initrd/init").chmod(0o755)
    packages.run(["sh", "-c", "find . | busybox cpio -o -H newc >../initrd.cpio"], cwd=kit / "initrd")


def run(command: str, scratch: Path) -> str:
    """Run a shell command as root there, and return what the console showed. Emulated, it takes minutes."""
    packages.apt("qemu-system-x86", "busybox-static")
    kit = cached("hosts/guest", _build, f"{_EXTRAS} {_INIT}")
    (script := scratch / "guest.sh").write_text(_SCRIPT.format(kit=kit, command=command))
    argv = ["qemu-system-x86_64", "-m", "1500", "-nographic", "-nic", "none", "-no-reboot"]
    argv += ["-kernel", next(kit.glob("kernel/boot/vmlinuz-*")), "-initrd", kit / "initrd.cpio"]
    argv += ["-append", f"console=ttyS0 loglevel=1 panic=-1 script={script}"]
    argv += ["-virtfs", "local,path=/,mount_tag=system,security_model=none,readonly=on,multidevs=remap"]
    return packages.run(argv, errors="replace", timeout=1500)
