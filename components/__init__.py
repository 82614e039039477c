"""Distributed PyTorch training as a Pulumi program. Its components are imported when they are first named."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .machines.machine import DockerEngine, DockerEngineArgs, Machine, MachineArgs, PythonRuntime, PythonRuntimeArgs
    from .machines.volumes import MountedExport, SambaShare, SharedFolderArgs, SharedPath
    from .program.embedding import TrainingJob, TrainingJobArgs, TrainingTarget, TrainingTargetArgs
    from .targets.kubernetes.components import (
        KubeflowTrainer,
        KubernetesCluster,
        Owner,
        PlatformArgs,
        SharedVolume,
        Site,
        TrainingOperator,
        TrainingRuntime,
        Volcano,
        VolumeArgs,
    )
    from .targets.swarm.resources import SwarmCluster, SwarmClusterArgs

__all__ = [
    "DockerEngine",
    "DockerEngineArgs",
    "KubeflowTrainer",
    "KubernetesCluster",
    "Machine",
    "MachineArgs",
    "MountedExport",
    "Owner",
    "PlatformArgs",
    "PythonRuntime",
    "PythonRuntimeArgs",
    "SambaShare",
    "SharedFolderArgs",
    "SharedPath",
    "SharedVolume",
    "Site",
    "SwarmCluster",
    "SwarmClusterArgs",
    "TrainingJob",
    "TrainingJobArgs",
    "TrainingOperator",
    "TrainingRuntime",
    "TrainingTarget",
    "TrainingTargetArgs",
    "Volcano",
    "VolumeArgs",
    "main",
]
# Each with its Args. The rest are those of Kubernetes.
_HOMES = {
    ".program.embedding": ("TrainingJob", "TrainingTarget"),
    ".machines.machine": ("DockerEngine", "Machine", "PythonRuntime"),
    ".machines.volumes": ("MountedExport", "SambaShare", "SharedFolder", "SharedPath"),
    ".targets.swarm.resources": ("SwarmCluster",),
}


def _component(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    homes = (home for home, names in _HOMES.items() if name.removesuffix("Args") in names)
    return getattr(import_module(next(homes, ".targets.kubernetes.components"), __name__), name)


if not TYPE_CHECKING:
    __getattr__ = _component


def main() -> None:
    """The whole program: reads the stack's `trainup:` settings, prepares the target and runs the jobs."""
    # Here, so that the `trainup` command starts without importing Pulumi.
    import gc

    import pulumi

    # Imports make no garbage, and searching Pulumi's modules for some takes a tenth of the program's time.
    gc.disable()
    from .program import engine

    previous = engine.previous_state()
    from .program import entry

    gc.freeze()
    gc.enable()
    pulumi.run(lambda: entry.run(previous))
