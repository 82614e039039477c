"""What recipes are built from: a small Debian, and a package mirror that has a private certificate and a login."""

import os
import shutil
import sys
from pathlib import Path
from urllib.parse import quote

from tests.support import CHECKOUT, until
from trainup.images.recipes import SSH_PACKAGES

from .. import packages, registry
from ..cache import cached
from ..hosts import mirror
from ..sandbox import Sandbox
from ..swarm import programs
from .private_mirror import PASSWORD, USER

_UNUSED = "doc", "man", "locale", "info", "zoneinfo"


def _debian() -> Path:
    """Holds the system as root.tar, and in debian/ the packages that `ssh: true` adds to it."""

    def build(folder):
        packages.apt("mmdebstrap")
        (folder / "debian").mkdir(parents=True)
        mirrors = packages.apt_get("indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian")
        fetch = f"apt-get install -qy --download-only --no-install-recommends {' '.join(SSH_PACKAGES)}"
        options = [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in _UNUSED]
        options.append("--dpkgopt=force-unsafe-io")
        options += [f"--aptopt={file}" for file in Path("/etc/apt/apt.conf.d").iterdir() if "Proxy" in file.read_text()]
        hooks = ['rm -f "$1"/var/cache/apt/archives/*.deb', f'APT_CONFIG="$MMDEBSTRAP_APT_CONFIG" {fetch}']
        hooks += ['mv "$1"/var/cache/apt/archives/*.deb "$PACKAGES"', 'rm -f "$1"/etc/apt/apt.conf.d/99mmdebstrap']
        options += ["--variant=apt", "--include=python3-pip", *(f"--customize-hook={hook}" for hook in hooks)]
        variables = os.environ | {"PACKAGES": str(folder / "debian")}
        packages.run(["mmdebstrap", *options, "bookworm", folder / "root.tar", mirrors.split()[0]], env=variables)
        mirror.index(folder / "debian")

    return cached("builds/debian", build, " ".join(SSH_PACKAGES))


def debian_layer() -> registry.Layer:
    """With apt, Python and pip."""
    system = _debian() / "root.tar"
    return registry.layer("debian", lambda tar: shutil.copy(system, tar), str(system.stat().st_mtime_ns))


def deepspeed_index() -> Path:
    """A pip index of DeepSpeed and what the lab's torch lacks for it."""

    def build(folder):
        wheel = [packages.torch_env() / "bin/python", "-m", "pip", "wheel", "--wheel-dir", folder]
        packages.run([*wheel, *programs.DEEPSPEED_NEEDS, "ninja", "setuptools"])
        packages.run([*wheel, "--no-deps", programs.DEEPSPEED])
        for file in list(folder.glob("*.whl")):
            (project := folder / file.name.partition("-")[0].lower().replace("_", "-")).mkdir()
            file.rename(project / file.name)

    return cached("builds/deepspeed", build, programs.DEEPSPEED)


def serve(sandbox: Sandbox, address: str, keys: Path, wheels: Path | None = None) -> dict:
    """Return a recipe's `mirrors`. `keys` is a private registry's folder of them, and `wheels` an index to add."""
    (top := sandbox.folder / "private-mirror").mkdir()
    for name, folder in {"debian": _debian() / "debian", "pypi": mirror.build() / "pypi", "more": wheels}.items():
        if folder:
            (top / name).symlink_to(folder)
    sandbox.spawn(
        "private-mirror", [sys.executable, CHECKOUT / "tests/lab/builds/private_mirror.py", address, keys], cwd=top
    )
    until(lambda: sandbox.run(["ss", "-Hltn", f"src {address}"]), 60, what="the private mirror")
    url = f"https://{USER}:{quote(PASSWORD, safe='')}@{address}"
    return {"apt": f"deb [trusted=yes] {url}/debian ./", "pipIndex": f"{url}/pypi", "ca": str(keys / "ca.crt")}
