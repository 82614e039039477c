"""The machines that a bundle is for: the one that runs Pulumi, and the hosts."""

import platform
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from ..spec.problems import nearest, refusal

# That of RHEL 8 and of torch's wheels, so that a bundle from a new laptop loads on an old server.
_OLDEST_GLIBC = "2.28"
_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
_DISTRIBUTIONS = {
    "debian-12": ("bookworm", "3.11", "2.36"),
    "debian-13": ("trixie", "3.13", "2.41"),
    "ubuntu-22.04": ("jammy", "3.10", "2.35"),
    "ubuntu-24.04": ("noble", "3.12", "2.39"),
}
_THIS_PYTHON = "{}.{}".format(*sys.version_info)


@dataclass(frozen=True)
class Platform:
    system: str
    machine: str
    python: str
    glibc: str
    """Empty where there is none."""

    @classmethod
    def like_this_one(cls, python: str | None = None) -> "Platform":
        glibc = _OLDEST_GLIBC if platform.libc_ver()[0] == "glibc" else ""
        return cls(sys.platform, platform.machine(), python or _THIS_PYTHON, glibc)


@dataclass(frozen=True)
class HostSystem:
    distribution: str
    architecture: str
    codename: str
    platform: Platform

    @classmethod
    def named(cls, written: str) -> "HostSystem":
        name, _, architecture = written.lower().partition("/")
        known = {machine: each for each, machine in _MACHINES.items()}
        architecture = known.get(architecture or platform.machine(), architecture or platform.machine())
        if name not in _DISTRIBUTIONS:
            remedy = f"The distributions are: {', '.join(_DISTRIBUTIONS)}. For other hosts, give none."
            raise refusal("--distribution", f"{name} is not known.", remedy)
        if architecture not in _MACHINES:
            remedy = nearest(architecture, _MACHINES, "architectures")
            raise refusal("--distribution", f"the architecture {architecture} is not known.", remedy)
        codename, python, glibc = _DISTRIBUTIONS[name]
        return cls(name, architecture, codename, Platform("linux", _MACHINES[architecture], python, glibc))

    def __str__(self) -> str:
        return f"{self.distribution}/{self.architecture}"


def python_for(wanted: Mapping[str, str]) -> str:
    """This machine's interpreter for a bundle of that platform."""
    if (wanted["system"], wanted["machine"]) != (sys.platform, platform.machine()):
        message = f"The bundle is for {wanted['system']} on {wanted['machine']}"
        remedy = "It holds the programs of the machine that made it. Make it on one like this."
        raise refusal("", f"{message}, and this is {sys.platform} on {platform.machine()}.", remedy)
    if _numbers(wanted["glibc"]) > _numbers(found := platform.libc_ver()[1]):
        message = f"The bundle needs glibc {wanted['glibc']} or newer, and this machine has {found or 'none'}."
        raise refusal("", message, "Load it on a newer Linux.")
    if python := sys.executable if wanted["python"] == _THIS_PYTHON else shutil.which(f"python{wanted['python']}"):
        return python
    message = f"The bundle is for Python {wanted['python']}, and this is {_THIS_PYTHON}."
    raise refusal("", message, f"Put python{wanted['python']} on PATH, or make it with --python {_THIS_PYTHON}.")


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdecimal()]
