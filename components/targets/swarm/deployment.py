"""Starts runs on a swarm: as on hosts, but the swarm starts the containers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pulumi
from pulumi_command.remote import Command

from ...node.provision import swarm_gpus
from ...runs.lifecycle import Step
from ...spec.problems import Problem
from ..hosts import staging
from ..hosts.backend import HostsBackend
from ..hosts.deployment import HostsDeployment
from ..stack import Resources
from . import services
from .changes import SwarmChanges
from .resources import SwarmCluster, SwarmClusterArgs


class SwarmDeployment(HostsDeployment):
    def __init__(
        self, backend: HostsBackend, previous: Resources, changes: SwarmChanges, opts: pulumi.ResourceOptions
    ) -> None:
        super().__init__(backend, previous, changes.setup, opts, changes.daemon)
        self._membership = changes.membership
        args = SwarmClusterArgs(self._hosts.machines, self._hosts.runtimes, self._settings.target, self._membership)
        self._swarm = SwarmCluster("swarm", args, opts)

    def _needed_on(self, hosts: Sequence[str]) -> list[Command]:
        return [*super()._needed_on(hosts), self._swarm.ready]

    def _stage(self, launch: staging.Launch, warn: Callable[[Problem], None]) -> None:
        for problem in self._swarm.ports.before_a_run(launch.hosts, self._membership.ours):
            warn(problem)
        manager, target = self._fleet.hosts[self._membership.manager], self._settings.target
        placed, containers = staging.prepare(launch, self._settings, warn)
        wanted = services.launch_requests(launch.step.run, self._backend.stack, replace(placed, manager=manager.name))
        services.deploy(launch, wanted, containers, manager, target)
        staging.stage(launch, wanted, containers, swarm_gpus.variable(target.gpu_resource))

    def _commands(
        self,
        step: Step,
        hosts: Sequence[str],
        launch_id: str,
        opts: pulumi.ResourceOptions,
        staged: pulumi.Output[Any] | None = None,
    ) -> list[Command]:
        manager = (not staged and step.latest and step.latest.notes.manager) or self._membership.manager
        if manager in self._fleet.hosts:
            # Updated, not replaced: Pulumi 3.125 corrupts its state when it resumes a killed replacement of
            # something that others depend on. The next run's deployment removes the earlier services.
            in_place = pulumi.ResourceOptions.merge(opts, pulumi.ResourceOptions(ignore_changes=["triggers"]))
            owner = self._swarm.own_services(step.run.name, launch_id, manager, in_place)
            # So the run is stopped, with its time to checkpoint, before its containers go.
            opts = pulumi.ResourceOptions.merge(opts, pulumi.ResourceOptions(depends_on=[owner]))
        return super()._commands(step, hosts, launch_id, opts, staged)
