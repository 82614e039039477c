"""What a lab's laptop needs to build images: a dockerd of its own, and pulumi-docker."""

import shlex
import shutil
from pathlib import Path

from tests.support import until

from .. import cgroups, docker_stand_in, packages
from ..hosts.host import MACHINE_WIDE
from ..scenarios import Lab

ENGINE = "unix:///run/builder.sock"


def add_engine(lab: Lab, seed: Path | None = None, authority: Path | None = None) -> None:
    """It takes the lab's mirrors over plain HTTP, and trusts the certificate `authority`.

    `seed` is a store with layers that it then need not pull.
    """
    packages.apt("docker.io")
    laptop = lab.sandbox
    (store := laptop.folder / "builder").mkdir()
    if seed:
        packages.run(["cp", "-al", seed / "overlay2", store])
        shutil.copytree(seed / "image", store / "image")
    # In mounts of its own, since dockerd writes to all of these, and would adopt a Kubernetes node's containerd.
    mounts = [["mount", "--mkdir", "-t", "tmpfs", "tmpfs", each] for each in ("/etc/docker", "/opt", "/run/containerd")]
    mounts += [["umount", "--lazy", "/sys"], ["mount", "-t", "sysfs", "sysfs", "/sys"], *cgroups.mount_commands()]
    mounts += [["mount", "-o", "bind,ro", setting, setting] for setting in MACHINE_WIDE]
    plain = {mirror.partition("/")[0] for mirror in lab.config.get("trainup:mirrors", {}).values()}
    dockerd = ["exec", "dockerd", f"--host={ENGINE}", f"--data-root={store}", "--storage-driver=overlay2"]
    dockerd += ["--bridge=none", "--iptables=false", "--ip-forward=false"]
    # Without the scheme, this engine's BuildKit would try TLS alone.
    dockerd += [f"--insecure-registry=http://{registry}" for registry in plain]
    script = "\n".join(map(shlex.join, [*mounts, dockerd]))
    trust = {"SSL_CERT_FILE": str(authority)} if authority else {}
    laptop.spawn("builder", ["unshare", "--mount", "sh", "-ec", script], env=trust)
    (programs := laptop.folder / "builder-bin").mkdir()
    (programs / "docker").symlink_to("/usr/bin/docker")
    docker_stand_in.install_if_missing(programs)
    lab.path.append(programs)
    lab.env["DOCKER_HOST"] = ENGINE
    until(
        lambda: laptop.succeeds(["/usr/bin/docker", "--host", ENGINE, "version"]),
        120,
        what="Docker on the laptop",
        interval=0.5,
    )


def docker(lab: Lab, *words, **options) -> str:
    return lab.sandbox.run(["/usr/bin/docker", "--host", ENGINE, *words], **options)
