"""Kubeflow Trainer, the Training Operator and Volcano, each installed or used as found."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import pulumi
from pulumi import Resource, ResourceOptions

from ....spec import kubernetes as spec
from .. import readiness
from ..objects import Object, digest, key
from ..plan import platform as plan
from ..plan import runtimes as plan_runtimes
from ..render import probes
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

    def _install(self, product: plan.Product, installation: Installation, probe: Object | None) -> None:
        cluster, name = self._cluster, self._prefix
        namespaces = [each for name in installation.namespaces for each in cluster.namespace(name)]
        definitions = self._declare_definitions(product, installation, joined(self.ready, namespaces))
        support = [cluster.keep(name, each, self, definitions) for each in installation.support]
        controllers = [cluster.keep(name, each, self, support) for each in installation.controllers]

        def await_service() -> None:
            readiness.await_controllers(cluster.site.cluster, product.path, installation.controllers)
            if probe:
                readiness.await_webhook(cluster.site.cluster, product.path, probe)

        self.ready = after(controllers, await_service)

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

    def _guard(self, product: plan.Product, installation: Installation | None, runtimes: Sequence[str] = ()) -> None:
        if installation is None and not runtimes:
            return
        guarded = self._cluster.hook_inputs(
            name=product.title if installation else f"The runtime {', '.join(runtimes)}",
            definitions=[key(each).name for each in installation.definitions] if installation else [],
            runtimes=list(runtimes),
        )
        release = {"releaseRuntimes": product is plan.TRAINER and installation is not None}
        options = ResourceOptions(parent=self, depends_on=self.ready)
        self.ready = [hooks.Guard(self._prefix, guarded | release, options)]


class Volcano(_Platform):
    def __init__(self, name: str, args: PlatformArgs[spec.Volcano], opts: ResourceOptions | None = None) -> None:
        installation = plan.volcano(args.cluster.site, args.settings)
        super().__init__("Volcano", name, args, opts)
        if installation:
            self._install(plan.VOLCANO, installation, None)
        self._guard(plan.VOLCANO, installation)
        self.register_outputs({"installed": installation is not None})


class TrainingOperator(_Platform):
    def __init__(self, name: str, args: PlatformArgs[spec.Operator], opts: ResourceOptions | None = None) -> None:
        installation = plan.operator(args.cluster.site, args.settings)
        super().__init__("TrainingOperator", name, args, opts)
        if installation:
            self._install(plan.OPERATOR, installation, probes.pytorch_job(installation.namespaces[0]))
        self._guard(plan.OPERATOR, installation)
        self.register_outputs({"installed": installation is not None})


class KubeflowTrainer(_Platform):
    """Trainer with JobSet, and its runtimes. Where Volcano is used, let this come after it."""

    def __init__(self, name: str, args: PlatformArgs[spec.Trainer], opts: ResourceOptions | None = None) -> None:
        installation = plan.trainer(args.cluster.site, args.settings)
        runtimes = plan_runtimes.declared(args.cluster.site, args.settings)
        super().__init__("KubeflowTrainer", name, args, opts)
        if installation:
            self._install(plan.TRAINER, installation, probes.runtime())
        declared = [_keep_runtime(args.cluster, name, each, self, self.ready) for each in runtimes.values()]
        self.ready = joined(self.ready, declared)
        self._guard(plan.TRAINER, installation, list(runtimes))
        self.register_outputs({"installed": installation is not None, "runtimes": list(runtimes)})


class TrainingRuntime(_Platform):
    """One ClusterTrainingRuntime, named `name`, for a Trainer that is installed elsewhere."""

    def __init__(self, name: str, args: PlatformArgs[spec.Runtime], opts: ResourceOptions | None = None) -> None:
        site = args.cluster.site
        version = (site.target.trainer or spec.Trainer()).version
        runtime = plan_runtimes.one(site, name, {name: args.settings}, version)
        plan.refuse_taken_names(site, name, [runtime], "Give yours a name of its own.")
        super().__init__("TrainingRuntime", name, args, opts)
        self.ready = [_keep_runtime(args.cluster, name, runtime, self, self.ready)]
        self._guard(plan.TRAINER, None, [name])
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


def _keep_runtime(
    cluster: KubernetesCluster, name: str, runtime: Object, parent: Resource, needs: Dependencies
) -> Resource:
    replace = plan_runtimes.must_be_replaced(runtime, cluster.survey.live(runtime))
    return cluster.keep(name, runtime, parent, needs, replace=replace)
