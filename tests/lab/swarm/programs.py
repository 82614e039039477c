"""What the swarm lab adds to the hosts' lab: a sound Docker engine, and images with SSH and the launchers."""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from .. import packages, registry
from ..cache import cached

DEEPSPEED = "deepspeed==0.19.8"
DEEPSPEED_NEEDS = "einops", "hjson", "msgpack", "packaging", "psutil", "py-cpuinfo", "pydantic", "tqdm"
_SSH = "/usr/sbin/sshd", "/usr/bin/ssh", "/usr/bin/ssh-keygen", "/usr/bin/pdsh.bin", "/bin/bash"


def dockerd() -> Path:
    """Debian 13's engine, which runs on Debian 12 too. That one's own engine kills tasks that hold GPUs."""

    def fetch(program):
        sources = packages.apt_get("indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian")
        mirror = sources.split()[0]
        with tempfile.TemporaryDirectory() as scratch:
            os.chmod(scratch, 0o755)
            Path(scratch, "lists/partial").mkdir(parents=True)
            keys = "/usr/share/keyrings/debian-archive-keyring.gpg"
            Path(scratch, "trixie.list").write_text(f"deb [signed-by={keys}] {mirror} trixie main\n")
            places = {
                "Etc::SourceList": "trixie.list",
                "Etc::SourceParts": "none",
                "State::Lists": "lists",
                "Cache": "",
            }
            apart = [f"-oDir::{key}={scratch}/{name}" for key, name in places.items()]
            packages.apt_get(*apart, "update")
            packages.apt_get(*apart, "download", "docker.io/trixie", cwd=scratch)
            packages.run(["dpkg-deb", "--extract", *Path(scratch).glob("*.deb"), f"{scratch}/root"])
            shutil.copy(f"{scratch}/root/usr/sbin/dockerd", program)

    return cached("swarm/dockerd", fetch, "trixie")


def openmpi_env() -> Path:
    return packages.conda("openmpi", "python=3.11", "openmpi=5", "mpi4py")


def horovod_env() -> Path:
    return packages.conda("horovod", "horovod=0.28.1=cpu_mpi*", "pytorch", "numpy<2")


def python_layer(prefix: Path) -> registry.Layer:
    """Just enough of that environment for its Python to start."""

    def write(tar):
        patterns = "bin/python*", "lib/python3.*/*.py", "lib/python3.*/encodings", "lib/python3.*/lib-dynload"
        files = [file for pattern in patterns for file in prefix.glob(pattern) if file.parent.resolve() == file.parent]
        packages.run(["tar", "-C", "/", "-cf", tar, *(file.relative_to("/") for file in files)])

    return registry.layer(f"python-of-{prefix.name}", write, f"{prefix} {(prefix / 'conda-meta').stat().st_mtime_ns}")


def ssh_layer() -> registry.Layer:
    """OpenSSH and pdsh, with the libraries that they load."""

    def write(tar):
        packages.apt("openssh-server", "openssh-client", "pdsh")
        root = tar.with_name("root")
        (root / "etc").mkdir(parents=True)
        (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\nsshd:x:100:65534::/run/sshd:/bin/false\n")
        programs = [*_SSH, *Path("/usr/lib").glob("*/pdsh/ssh*.so"), *Path("/usr/lib/openssh").glob("sshd-*")]
        libraries = set(re.findall(r"=> (/\S+)", packages.run(["ldd", *programs])))
        packages.run(["cp", "-L", "--parents", "-t", root, *programs, *libraries])
        (root / "usr/bin/pdsh.bin").rename(root / "usr/bin/pdsh")
        packages.run(["tar", "-C", root, "-cf", tar, "."])

    return registry.layer("ssh", write, "1")


def deepspeed_layer() -> registry.Layer:
    """In /opt/deepspeed, for the lab's torch."""

    def write(tar):
        python, root = packages.torch_env() / "bin/python", tar.with_name("root")
        install = [sys.executable, "-m", "pip", "--python", python, "install", "--target", root / "opt/deepspeed"]
        packages.run([*install, *DEEPSPEED_NEEDS])
        packages.run([*install, "--no-deps", "--upgrade", DEEPSPEED])
        packages.run(["tar", "-C", root, "-cf", tar, "."])

    return registry.layer("deepspeed", write, f"{DEEPSPEED} {packages.torch_env()}")
