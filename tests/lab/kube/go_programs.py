"""Builds the real provider and controllers from their Go modules, once per machine.

`python -m tests.lab.kube.go_programs [NAME...]` builds them ahead of a test run.
"""

import json
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .. import LabUnavailable, packages
from ..cache import CACHE, locked, say

BINARIES = CACHE / "go"

PROVIDER_VERSION = "4.25.0"
PROVIDER_MODULE = "github.com/pulumi/pulumi-kubernetes/provider/v4"
# The provider's own main embeds a generated schema that is not part of its module.
PROVIDER_MAIN = f"""package main

import "{PROVIDER_MODULE}/pkg/provider"

func main() {{ provider.Serve("kubernetes", "{PROVIDER_VERSION}", []byte("{{}}"), nil) }}
"""

# Every Kubeflow controller is built against the one scheduler-plugins release that Trainer 2.1 uses.
SCHEDULER_PLUGINS = "sigs.k8s.io/scheduler-plugins"
SCHEDULER_PLUGINS_VERSION = "v0.34.1-devel"
KUBERNETES_LIBRARIES = re.compile(
    r"^\s*(k8s\.io/\S+|sigs\.k8s\.io/controller-runtime|sigs\.k8s\.io/structured-merge-diff/v4"
    r"|github\.com/google/gnostic-models) (v\S+)",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Program:
    module: str
    version: str
    package: str
    main: str | None = None
    link_flags: str = ""
    # For a module much older than scheduler-plugins, which would drag its libraries forward.
    hold_kubernetes_libraries: bool = False


TRAINER = "github.com/kubeflow/trainer/v2"
OPERATOR = "github.com/kubeflow/training-operator"
KUEUE = "sigs.k8s.io/kueue"
GENERATOR = "sigs.k8s.io/controller-tools"
PROVISIONER = "github.com/rancher/local-path-provisioner"
PROGRAMS = {
    "pulumi-resource-kubernetes": Program(
        PROVIDER_MODULE,
        "v4.0.0-20260115033456-f47bc2d6f199",
        ".",
        main=PROVIDER_MAIN,
        link_flags=f"-X {PROVIDER_MODULE}/pkg/version.Version={PROVIDER_VERSION}",
    ),
    "trainer-v2.1.0": Program(TRAINER, "v2.1.0", f"{TRAINER}/cmd/trainer-controller-manager"),
    "jobset-v0.10.1": Program(TRAINER, "v2.1.0", "sigs.k8s.io/jobset"),
    "trainer-v2.3.0": Program(TRAINER, "v2.3.0", f"{TRAINER}/cmd/trainer-controller-manager"),
    "jobset-v0.12.0": Program(TRAINER, "v2.3.0", "sigs.k8s.io/jobset"),
    "training-operator-v1.8.0": Program(
        OPERATOR, "v1.8.0", f"{OPERATOR}/cmd/training-operator.v1", hold_kubernetes_libraries=True
    ),
    "kueue-v0.17.0": Program(KUEUE, "v0.17.0", f"{KUEUE}/cmd/kueue"),
    "controller-gen": Program(GENERATOR, "v0.20.1", f"{GENERATOR}/cmd/controller-gen"),
    "local-path-provisioner": Program(PROVISIONER, "v0.0.30", PROVISIONER),
}


def binary(name: str) -> Path:
    """The path of a program, which is built first if this machine has not got it."""
    program = PROGRAMS[name]
    path = BINARIES / f"{name}@{program.version}" / name
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    # One build at a time: the provider alone takes 3 GB of memory.
    with locked("go"):
        if not path.exists():
            say(f"building {name}, which takes minutes and happens once")
            _build(program, path)
    return path


def manifests(name: str, folders: list[str]) -> str:
    """The CRDs and webhook configurations that controller-gen makes of those packages of a program, as YAML."""
    program, generator = PROGRAMS[name], binary("controller-gen")
    path = binary(name).with_name(f"manifests-{zlib.crc32(' '.join(folders).encode()):x}.yaml")
    with locked("go"):
        if not path.exists():
            with _module_for(program) as folder:
                _go(folder, "list", "-mod=mod", "-deps", program.package)
                paths = [f"paths={program.module}/{each}" for each in folders]
                words = [generator, "crd:generateEmbeddedObjectMeta=true,maxDescLen=0", "webhook", *paths]
                path.write_text(packages.run([*words, "output:stdout"], cwd=folder))
    return path.read_text()


@contextmanager
def _module_for(program: Program) -> Iterator[Path]:
    if shutil.which("go") is None:
        raise LabUnavailable("the Kubernetes lab needs Go on PATH")
    with tempfile.TemporaryDirectory(dir=BINARIES) as name:
        folder = Path(name)
        (folder / "go.mod").write_text(_go_mod(program, folder))
        if program.main:
            (folder / "main.go").write_text(program.main)
        _go(folder, "get", f"{program.module}@{program.version}")
        yield folder


def _build(program: Program, destination: Path) -> None:
    with _module_for(program) as folder:
        _go(
            folder,
            "build",
            "-mod=mod",
            "-gcflags=all=-N -l -dwarf=false",
            f"-ldflags=-s -w {program.link_flags}",
            "-o=program",
            program.package,
        )
        (folder / "program").rename(destination)


def _go_mod(program: Program, folder: Path) -> str:
    replacements = {SCHEDULER_PLUGINS: SCHEDULER_PLUGINS_VERSION}
    if program.hold_kubernetes_libraries:
        found = json.loads(_go(folder, "list", "-m", "-json", f"{program.module}@{program.version}"))
        replacements |= dict(KUBERNETES_LIBRARIES.findall(Path(found["GoMod"]).read_text()))
    lines = [f"replace {module} => {module} {version}" for module, version in replacements.items()]
    return "\n".join(["module lab", "go 1.24", *lines, ""])


def _go(folder: Path, *arguments: str) -> str:
    environment = {**os.environ, "CGO_ENABLED": "0"}
    return packages.run(["nice", "go", *arguments], cwd=folder, env=environment)


if __name__ == "__main__":
    for wanted in sys.argv[1:] or PROGRAMS:
        print(binary(wanted))
