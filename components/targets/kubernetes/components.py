"""The component resources, for use in a Pulumi program of your own."""

from .names import Owner
from .resources.cluster import KubernetesCluster
from .resources.platform import KubeflowTrainer, PlatformArgs, TrainingOperator, TrainingRuntime, Volcano
from .resources.volume import SharedVolume, VolumeArgs
from .site import Site

__all__ = [
    "KubeflowTrainer",
    "KubernetesCluster",
    "Owner",
    "PlatformArgs",
    "SharedVolume",
    "Site",
    "TrainingOperator",
    "TrainingRuntime",
    "Volcano",
    "VolumeArgs",
]
