"""The resources of one execution of a job: its TrainJob or PyTorchJob, and the hook that closes it."""

import asyncio
import secrets
from dataclasses import replace
from typing import Any

import pulumi
from pulumi import CustomResource, Output, ResourceOptions

from ....spec.problems import Refusal
from .. import submit
from ..objects import Object, merge
from ..observe import records
from ..observe.records import Record
from ..plan.jobs import Submission
from . import hooks
from .cluster import Dependencies, KubernetesCluster

# New at each start, so that Pulumi creates the workload even where its state has one of that name.
SUBMISSION = "trainup/submission"


def start(
    cluster: KubernetesCluster, submission: Submission, needs: Dependencies, opts: ResourceOptions
) -> Output[Any]:
    """The output resolves when the workload exists, or else to a Refusal."""
    workload = merge(submission.record.workload, {"metadata": {"annotations": {SUBMISSION: secrets.token_hex(4)}}})
    record, kubectl = replace(submission.record, workload=workload), cluster.site.cluster
    closer = _closer(cluster, record, needs, opts)
    if pulumi.runtime.is_dry_run():
        return _workload(cluster, record, needs, opts).urn

    async def create() -> Refusal | None:
        # An update with --target skips what it does not name, and a resource that is skipped has no id.
        if not await closer.id.future():
            return None
        try:
            await asyncio.to_thread(submit.close_earlier, kubectl, cluster.site.owner.tag, record)
            await asyncio.to_thread(submit.prepare, kubectl, replace(submission, record=record))
            if await _workload(cluster, record, needs, opts).id.future() == f"{record.namespace}/{record.name}":
                await asyncio.to_thread(records.note, kubectl, record, {records.SUBMITTED: "true"})
        except Refusal as refused:
            return refused
        return None

    return Output.from_input(create())


def keep(cluster: KubernetesCluster, record: Record, needs: Dependencies, opts: ResourceOptions) -> None:
    _closer(cluster, record, needs, opts)
    _workload(cluster, record, needs, opts)


def keep_cleaned_up(
    cluster: KubernetesCluster, record: Record, needs: Dependencies, opts: ResourceOptions, *, in_state: bool
) -> None:
    """For a run whose workload the cluster no longer has, and which must not run again."""
    _closer(cluster, record, needs, opts)
    if in_state and record.ending:
        # This is no change, unless `up --refresh` has dropped it from the state: then it comes back suspended.
        suspended = replace(record, workload=merge(record.workload, record.suspension))
        _workload(cluster, suspended, needs, ResourceOptions.merge(opts, ResourceOptions(ignore_changes=["spec"])))


def keep_as_stored(
    cluster: KubernetesCluster, record: Record, needs: Dependencies, opts: ResourceOptions, workload: Object | None
) -> None:
    """For a run whose record is damaged."""
    record = replace(record, workload=workload or record.workload)
    _closer(cluster, record, needs, ResourceOptions.merge(opts, ResourceOptions(ignore_changes=["stopGrace"])))
    if workload:
        _workload(cluster, record, needs, opts)


def _closer(cluster: KubernetesCluster, record: Record, needs: Dependencies, opts: ResourceOptions) -> CustomResource:
    """Nothing may depend on it: Pulumi 3.125 would corrupt its state on resuming a killed replacement."""
    inputs = cluster.hook_inputs(
        name=record.name, namespace=record.namespace, kind=record.kind, stopGrace=record.stop_grace
    )
    return hooks.Run(record.job, inputs, ResourceOptions.merge(opts, ResourceOptions(depends_on=needs)))


def _workload(cluster: KubernetesCluster, record: Record, needs: Dependencies, opts: ResourceOptions) -> CustomResource:
    options = ResourceOptions(
        depends_on=needs,
        replace_on_changes=[f'metadata.annotations["{SUBMISSION}"]'],
        delete_before_replace=True,
        # The hook deletes it, once it has noted how the run stood.
        retain_on_delete=True,
    )
    return cluster.declare(record.job, record.workload, ResourceOptions.merge(opts, options))
