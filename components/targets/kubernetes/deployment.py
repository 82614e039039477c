"""Registers a cluster's controllers, volumes and runs."""

import asyncio
import secrets
from dataclasses import replace
from typing import Any

import pulumi
from pulumi import CustomResource, Output, ResourceOptions

from ...runs.lifecycle import Step
from ...spec.problems import Refusal
from ..infrastructure import Deployment
from . import submit
from .infrastructure import ClusterChanges, KubernetesInfrastructure
from .objects import merge
from .observe import records
from .observe.records import Record
from .resources import hooks
from .resources.cluster import KubernetesCluster, joined
from .resources.platform import declare_all
from .resources.volume import SharedVolume, VolumeArgs

# New at each start, so that Pulumi creates the workload even where its state has one of that name.
SUBMISSION = "trainup/submission"


class ClusterDeployment(Deployment):
    def __init__(self, found: KubernetesInfrastructure, changes: ClusterChanges, opts: ResourceOptions) -> None:
        self._images, self._previous, self._submissions = found.images, found.previous, changes.submissions
        blueprint = found.backend.blueprint
        self._cluster = cluster = KubernetesCluster("cluster", blueprint.site, opts)
        controllers = declare_all(cluster, opts)
        wanted = blueprint.volumes.items()
        shared = [SharedVolume(name, VolumeArgs(cluster, each, changes.hosts), opts).ready for name, each in wanted]
        namespace = cluster.namespace(blueprint.site.namespace) if changes.has_jobs else []
        self.volumes = joined(controllers, *shared, namespace)

    def start(self, step: Step, opts: ResourceOptions) -> Output[Any]:
        submission, _ = self._images.pin(self._submissions[step.run.name], step.run)
        workload = merge(submission.record.workload, {"metadata": {"annotations": {SUBMISSION: secrets.token_hex(4)}}})
        record = replace(submission.record, workload=workload)
        kubectl, tag = self._cluster.site.cluster, self._cluster.site.owner.tag
        closer = self._closer(record, opts)
        if pulumi.runtime.is_dry_run():
            return self._workload(record, opts).urn

        async def create() -> Refusal | None:
            # An update with --target skips what it does not name, and a resource that is skipped has no id.
            if not await closer.id.future():
                return None
            try:
                await asyncio.to_thread(submit.prepare, kubectl, tag, replace(submission, record=record))
                if await self._workload(record, opts).id.future() == f"{record.namespace}/{record.name}":
                    await asyncio.to_thread(records.note, kubectl, record, submitted=True)
            except Refusal as refused:
                return refused
            return None

        return Output.from_input(create())

    def keep(self, step: Step, opts: ResourceOptions) -> None:
        assert step.latest is not None
        record = step.latest.native
        stored = [each["inputs"] for each in self._previous if each.get("id") == f"{record.namespace}/{record.name}"]
        if step.latest.is_damaged:
            record = replace(record, workload=stored[0] if stored else record.workload)
            self._closer(record, ResourceOptions.merge(opts, ResourceOptions(ignore_changes=["stopGrace"])))
            if stored:
                self._workload(record, opts)
            return
        self._closer(record, opts)
        if self._cluster.survey.live(record.workload) is not None:
            self._workload(record, opts)
        elif stored and record.ending:
            # The cluster has cleaned it up, and it must not run again. This is no change, unless `up --refresh`
            # has dropped it from the state: then it comes back suspended.
            suspended = replace(record, workload=merge(record.workload, record.suspension))
            self._workload(suspended, ResourceOptions.merge(opts, ResourceOptions(ignore_changes=["spec"])))

    def _closer(self, record: Record, opts: ResourceOptions) -> CustomResource:
        """Nothing may depend on it: Pulumi 3.125 would corrupt its state on resuming a killed replacement."""
        which = {"name": record.name, "namespace": record.namespace, "kind": record.kind}
        inputs = self._cluster.hook_inputs(**which, stopGrace=record.stop_grace)
        return hooks.Run(record.job, inputs, ResourceOptions.merge(opts, ResourceOptions(depends_on=self.volumes)))

    def _workload(self, record: Record, opts: ResourceOptions) -> CustomResource:
        options = ResourceOptions(
            depends_on=self.volumes,
            replace_on_changes=[f'metadata.annotations["{SUBMISSION}"]'],
            delete_before_replace=True,
            # The hook deletes it, once it has noted how the run stood.
            retain_on_delete=True,
        )
        return self._cluster.declare(record.job, record.workload, ResourceOptions.merge(opts, options))
