"""Stocks the lab's mirror, under the paths and tags that the upstream manifests name."""

import io
import tarfile

from ..registry import Registry, busybox_layer, layer
from . import go_programs
from .node import PAUSE_IMAGE

CONTROLLERS = {
    "trainer-v2.1.0": "kubeflow/trainer/trainer-controller-manager:v2.1.0",
    "jobset-v0.10.1": "jobset/jobset:v0.10.1",
    "trainer-v2.3.0": "kubeflow/trainer/trainer-controller-manager:v2.3.0",
    "jobset-v0.12.0": "jobset/jobset:v0.12.0",
    "training-operator-v1.8.0": "kubeflow/training-operator:v1-9e52eb7",
}
STOCK_TORCH_TAGS = "2.7.1-cuda12.8-cudnn9-runtime", "2.13.0-cuda13.0-cudnn9-runtime"

# The operator's init container needs alpine:3.10's nslookup, which follows the search path.
# BusyBox's shell runs its own tools before any on PATH, so the look-up becomes a function.
_SHELL_WITH_NSLOOKUP = b"""#!/bin/ash
exec /bin/ash -c 'nslookup() { ping -qc1 -W1 "$@"; };'"$2"
"""
_TUNE = b"""#!/bin/sh
cat /workspace/dataset /workspace/model && echo "tune $*"
"""


def stock(registry: Registry, controllers) -> None:
    tools = [busybox_layer()]
    shell = {"Env": ["PATH=/bin"], "Cmd": ["sh"]}
    registry.add(PAUSE_IMAGE, tools, Entrypoint=["/bin/sh", "-c", "trap exit TERM; sleep inf & wait"])
    registry.add("library/busybox:1.37", tools, **shell)
    old_shell = _program_layer("alpine-shell", "bin/sh", lambda: _SHELL_WITH_NSLOOKUP, "1")
    registry.add("library/alpine:3.10", [*tools, old_shell], **shell)
    for tag in ("lab", *STOCK_TORCH_TAGS):
        registry.add_torch(f"pytorch/pytorch:{tag}")
    _stock_torchtune_stand_ins(registry, tools)
    for name in controllers:
        binary = go_programs.binary(name)
        manager = _program_layer(name, "manager", binary.read_bytes, str(binary.stat().st_mtime))
        registry.add(CONTROLLERS[name], [*tools, manager], Entrypoint=["/manager"], User="65532")


def _stock_torchtune_stand_ins(registry, tools):
    """The real ones need Hugging Face and GPUs. These show what each step is given, and that they share a folder."""
    tune = _program_layer("tune", "bin/tune", lambda: _TUNE, _TUNE.decode())
    for version in ("v2.1.0", "v2.3.0"):
        registry.add(f"kubeflow/trainer/torchtune-trainer:{version}", [*tools, tune], Env=["PATH=/bin"])
        for step in ("dataset", "model"):
            fetch = ["/bin/sh", "-c", f'echo "$STORAGE_URI" >/workspace/{step}']
            registry.add(f"kubeflow/trainer/{step}-initializer:{version}", tools, Entrypoint=fetch)


def _program_layer(name, path, read, recipe):
    def write(destination):
        content = read()
        entry = tarfile.TarInfo(path)
        entry.size, entry.mode = len(content), 0o755
        with tarfile.open(destination, "w") as tar:
            tar.addfile(entry, io.BytesIO(content))

    return layer(name, write, recipe)
