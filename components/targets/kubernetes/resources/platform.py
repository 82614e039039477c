"""Kubeflow Trainer, the Training Operator and Volcano, each installed or used as found."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import pulumi
from pulumi import ResourceOptions

from ....spec import kubernetes as spec
from .. import readiness
from ..objects import Object, digest, key
from ..plan import platform as plan
from ..plan import runtimes as plan_runtimes
from ..render.platform import Installation
from . import hooks
from .cluster import Dependencies, KubernetesCluster, after, joined

Settings = TypeVar("Settings")


@dataclass(frozen=True)
class PlatformArgs(Generic[Settings]):
    cluster: KubernetesCluster
    settings: Settings
    after: Dependencies = ()
    """Another component's `ready`."""


class _Platform(pulumi.ComponentResource):
    ready: Dependencies
    """For the `depends_on` of whatever needs the controllers to serve."""

    def __init__(self, kind: str, name: str, args: PlatformArgs[Any], opts: ResourceOptions | None) -> None:
        super().__init__(f"trainup:kubernetes:{kind}", name, None, opts)
        self._cluster = args.cluster
        self._prefix = name
        self.ready = args.after

    def _declare(self, product: plan.Product, installation: Installation | None, runtimes: list[Object]) -> None:
        """The product if this stack installs it, then the runtimes, and last the guard of both."""
        cluster, names = self._cluster, [key(each).name for each in runtimes]
        if installation:
            self._install(product, installation)

        def must_be_replaced(runtime: Object) -> bool:
            return plan_runtimes.must_be_replaced(runtime, cluster.survey.live(runtime))

        declared = cluster.keep(self._prefix, "runtimes", runtimes, self, self.ready, must_be_replaced)
        if installation or declared:
            guarded = cluster.hook_inputs(
                name=product.title if installation else f"The runtime {', '.join(names)}",
                definitions=[key(each).name for each in installation.definitions] if installation else [],
                runtimes=names,
                releaseRuntimes=product is plan.TRAINER and installation is not None,
            )
            options = ResourceOptions(parent=self, depends_on=joined(self.ready, declared))
            self.ready = [hooks.Guard(self._prefix, guarded, options)]

    def _install(self, product: plan.Product, installation: Installation) -> None:
        cluster, name = self._cluster, self._prefix
        namespaces = [each for name in installation.namespaces for each in cluster.namespace(name)]
        definitions = self._declare_definitions(product, installation, joined(self.ready, namespaces))
        support = cluster.keep(name, "support", installation.support, self, definitions)
        controllers = cluster.keep(name, "controllers", installation.controllers, self, support)
        self.ready = after(controllers, lambda: readiness.await_service(cluster.site.cluster, product, installation))

    def _declare_definitions(
        self, product: plan.Product, installation: Installation, needs: Dependencies
    ) -> Dependencies:
        cluster = self._cluster
        cluster.survey.look_up(installation.definitions)
        revised = [cluster.revised(each, self) for each in installation.definitions]
        inputs = cluster.hook_inputs(
            name=product.title,
            definitions=[key(each).name for each in installation.definitions],
            revision=digest([revision.value for _, revision in revised], 8),
        )
        hook = hooks.Definitions(self._prefix, inputs, ResourceOptions(parent=self, depends_on=needs))
        due = [item for item, revision in revised if revision.due]
        return after([hook], lambda: readiness.establish(cluster.site.cluster, due))


class Volcano(_Platform):
    def __init__(self, name: str, args: PlatformArgs[spec.Volcano], opts: ResourceOptions | None = None) -> None:
        installation = plan.installation(args.cluster.site, plan.VOLCANO, args.settings)
        super().__init__("Volcano", name, args, opts)
        self._declare(plan.VOLCANO, installation, [])
        self.register_outputs({"installed": installation is not None})


class TrainingOperator(_Platform):
    def __init__(self, name: str, args: PlatformArgs[spec.Operator], opts: ResourceOptions | None = None) -> None:
        installation = plan.installation(args.cluster.site, plan.OPERATOR, args.settings)
        super().__init__("TrainingOperator", name, args, opts)
        self._declare(plan.OPERATOR, installation, [])
        self.register_outputs({"installed": installation is not None})


class KubeflowTrainer(_Platform):
    """Trainer with JobSet, and its runtimes. Where Volcano is used, let this come after it."""

    def __init__(self, name: str, args: PlatformArgs[spec.Trainer], opts: ResourceOptions | None = None) -> None:
        installation = plan.installation(args.cluster.site, plan.TRAINER, args.settings)
        runtimes = plan_runtimes.declared(args.cluster.site, args.settings)
        super().__init__("KubeflowTrainer", name, args, opts)
        self._declare(plan.TRAINER, installation, list(runtimes.values()))
        self.register_outputs({"installed": installation is not None, "runtimes": list(runtimes)})


class TrainingRuntime(_Platform):
    """One ClusterTrainingRuntime, named `name`, for a Trainer that is installed elsewhere."""

    def __init__(self, name: str, args: PlatformArgs[spec.Runtime], opts: ResourceOptions | None = None) -> None:
        site = args.cluster.site
        version = (site.target.trainer or spec.Trainer()).version
        runtime = plan_runtimes.one(site, name, {name: args.settings}, version)
        plan.refuse_taken_names(site, name, [runtime], "Give yours a name of its own.")
        super().__init__("TrainingRuntime", name, args, opts)
        self._declare(plan.TRAINER, None, [runtime])
        self.register_outputs({})


def declare_all(cluster: KubernetesCluster, opts: ResourceOptions) -> Dependencies:
    """Every product that the target names. The controllers look for Volcano once, when they start."""
    target = cluster.site.target
    first = Volcano("volcano", PlatformArgs(cluster, target.volcano), opts).ready if target.volcano else []
    ready = [first]
    if trainer := target.wanted_trainer:
        ready.append(KubeflowTrainer("trainer", PlatformArgs(cluster, trainer, first), opts).ready)
    if target.operator:
        ready.append(TrainingOperator("operator", PlatformArgs(cluster, target.operator, first), opts).ready)
    return joined(*ready)
