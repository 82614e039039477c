"""Registers a cluster's controllers, volumes and runs."""

from typing import Any

import pulumi

from ...runs.lifecycle import Step
from ..infrastructure import Deployment
from ..stack import Resources
from .changes import ClusterChanges
from .plan.blueprint import Blueprint
from .plan.images import ClusterImages
from .resources import job
from .resources.cluster import KubernetesCluster, joined
from .resources.platform import declare_all
from .resources.volume import SharedVolume, VolumeArgs


class ClusterDeployment(Deployment):
    def __init__(
        self,
        blueprint: Blueprint,
        images: ClusterImages,
        previous: Resources,
        changes: ClusterChanges,
        opts: pulumi.ResourceOptions,
    ) -> None:
        self._images, self._previous, self._submissions = images, previous, changes.submissions
        self._cluster = cluster = KubernetesCluster("cluster", blueprint.site, opts)
        controllers = declare_all(cluster, opts)
        wanted = blueprint.volumes.items()
        shared = [SharedVolume(name, VolumeArgs(cluster, each, changes.hosts), opts).ready for name, each in wanted]
        namespace = cluster.namespace(blueprint.site.namespace) if changes.has_jobs else []
        self.volumes = self._needs = joined(controllers, *shared, namespace)

    def start(self, step: Step, opts: pulumi.ResourceOptions) -> pulumi.Output[Any]:
        submission, _ = self._images.pin(self._submissions[step.run.name], step.run)
        return job.start(self._cluster, submission, self._needs, opts)

    def keep(self, step: Step, opts: pulumi.ResourceOptions) -> None:
        assert step.latest is not None
        record = step.latest.native
        stored = [each for each in self._previous if each.get("id") == f"{record.namespace}/{record.name}"]
        if step.latest.is_damaged:
            job.keep_as_stored(self._cluster, record, self._needs, opts, stored[0]["inputs"] if stored else None)
        elif self._cluster.survey.live(record.workload) is not None:
            job.keep(self._cluster, record, self._needs, opts)
        else:
            job.keep_cleaned_up(self._cluster, record, self._needs, opts, in_state=bool(stored))
