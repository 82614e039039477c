"""Runs jobs on Kubernetes, as TrainJobs of Kubeflow Trainer or as PyTorchJobs of the Training Operator."""

from ..base import Observer, Stack, Target


def observer(stack: Stack) -> Observer:
    from .observe.observer import ClusterObserver
    from .site import Site

    return ClusterObserver(Site.of(stack), stack.settings)


def target(stack: Stack) -> Target:
    from .stack import KubernetesTarget

    return KubernetesTarget(stack)
