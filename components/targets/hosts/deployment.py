"""The `hosts` target: its checks, and the order of things in an `up`."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...machines import errors, parts, setup
from ...machines import history as machine_history
from ...machines.errors import HostError
from ...machines.reach import Remote, on_each
from ...machines.ssh.client import check_agent
from ...offline import Needs
from ...runs.lifecycle import Plan, Step
from ...runs.run import Run
from ...runs.status import RunStatus
from ...spec.problems import Problem, Refusal, refusal, refuse_any
from ..base import Resources, Stack, Target
from . import built_images, downloads, folders, history, placement, records, render, rooms, shell, staging
from .observe import HostsObserver

if TYPE_CHECKING:
    import pulumi
    from pulumi_command.remote import Command

    from .resources import Hosts


class HostsTarget(Target):
    plugins = ("command",)
    observer: HostsObserver
    _setup: setup.Setup
    _hosts: Hosts

    def __init__(self, stack: Stack, observer: HostsObserver) -> None:
        super().__init__(stack, observer)
        self._fleet, self._settings = observer.fleet, stack.settings.target
        self._left: list[machine_history.StoredCommand] = []
        self._warnings: list[Problem] = []
        self._launches: list[staging.Launch] = []

    @abstractmethod
    def _runtime(self, host: Remote) -> parts.Part:
        """What a host needs to run jobs in this way."""

    def _parts(self, host: Remote) -> Sequence[parts.Part]:
        """All that it needs besides the volumes."""
        return [self._runtime(host)]

    def _daemon(self, host: Remote) -> Mapping[str, object]:
        return {}

    def volume_paths(self) -> Mapping[str, str]:
        return {name: volume.mount for name, volume in self._fleet.volumes.items()}

    def not_code(self) -> Iterable[Path]:
        return [source for _, _, source in setup.sources(self._fleet)]

    def validate(self, runs: Mapping[str, Run]) -> Iterator[Problem]:
        yield from self._fleet.validate()
        for volume, place, source in setup.sources(self._fleet):
            if not source.exists():
                yield Problem(f"volumes.{volume}.files.{place}", f"{source} does not exist.", "Correct the path.")
        for name, run in runs.items():
            yield from placement.validate(name, run.job, [*self._fleet.hosts, *self._fleet.abandoned], self.stack.name)
            yield from shell.validate_hold(run, runs)
            if len(self._fleet.hosts) > 1:
                yield from folders.unfit_links(run, self._fleet.output_volume)

    def render(self, runs: Mapping[str, Run]) -> str:
        return render.render(self._fleet, self.stack.settings, runs)

    def needs(self, runs: Mapping[str, Run]) -> Needs:
        return downloads.of(self.stack, runs)

    def survey(self, previous: Resources) -> dict[str, RunStatus]:
        try:
            check_agent()
        except HostError as error:
            raise refusal("", error.message, error.remedy) from None
        self._left = machine_history.commands(previous)
        refuse_any(errors.problems(on_each(self._fleet.hosts.values(), lambda host: host.facts)))
        refuse_any([*self._fleet.mix_ups(self._left), *self._fleet.exposed_keys()])
        self._warnings += self._fleet.exposed_shares()
        statuses = self.observer.statuses()
        refuse_any([*self.observer.warnings(), *history.stranded(previous, self._settings.hosts, statuses)])
        return history.out_of_reach(previous, self._fleet.abandoned) | statuses

    def check(self, plan: Plan, previous: Resources) -> Iterator[Problem]:
        self._setup = setup.plan(self._fleet, self._parts)
        self._warnings += self._setup.moved_volumes()
        uploads = ((each.home, part) for each in self._setup.layouts.values() for part, _ in each.files)
        self.copies_files = not all(parts.verdict(home, part).token for home, part in uploads)
        yield from self._setup.obstacles()
        gpus = {name: len(host.facts.gpus) for name, host in self._fleet.hosts.items()}
        for name, step in plan.steps.items():
            if step.starts:
                shortages = list(placement.shortages(name, step.run.job, gpus, self.stack.name))
                idle = {host: placement.HostCapacity(count, count) for host, count in gpus.items()}
                yield from shortages or folders.out_of_reach(step, self._fleet, self._place(step, idle))
                self._warnings += self._remarks(step.run)
        for name, status in plan.undisturbed.items():
            used = job.named_volumes if (job := self.stack.settings.jobs.get(name)) else ()
            for host, change in (
                *self._setup.harm(records.placed_on(status)),
                *self._setup.replaced_files(self._fleet.volumes.keys() & used),
            ):
                message = f"it is {status.state}, and this `up` would {change} on {host}."
                yield Problem(f"jobs.{name}", message, f"Wait for it to end, or run `trainup stop {name}`.")

    def _remarks(self, run: Run) -> Iterator[Problem]:
        if run.job.nodes > 1 and (run.job.restarts or run.job.resume) and not self._fleet.output_volume:
            message = "with no volume, each host has an output folder of its own, and lacks the others' checkpoints."
            yield Problem(f"jobs.{run.name}", message, "Add one under trainup:volumes.")

    def warnings(self) -> Iterable[Problem]:
        return self._warnings

    def declare(self, plan: Plan, opts: pulumi.ResourceOptions) -> None:
        from .resources import Hosts, HostsArgs

        daemon = {name: self._daemon(host) for name, host in self._fleet.hosts.items()}
        args = HostsArgs(self._setup, self._settings.runtime == "docker", self._left, daemon)
        self._hosts = Hosts("hosts", args, opts)

    def volumes(self) -> list[Command]:
        return self._hosts.needed_on(())

    def start(self, step: Step, opts: pulumi.ResourceOptions) -> pulumi.Output[Any]:
        import pulumi

        from .resources import after

        free = rooms.look(self._fleet.hosts, self.observer.statuses(), self._launches)
        names = self._place(step, free)
        hosts = [self._fleet.hosts[name] for name in names]
        volume = folders.resumed_volume(step, self._fleet.volumes) or self._fleet.output_volume
        served = (each.home for each in self._setup.layouts.values() if each.volume is volume)
        server = next(served) if volume and volume.kind == "samba" and len(self._fleet.hosts) > 1 else None
        launch = staging.Launch(step, hosts, history.new_ticket(step.run), volume, server)
        self._launches.append(launch)

        def stage() -> None:
            if self.loads_images and built_images.is_loaded(step.run, self.stack.settings):
                built_images.load(step.run, hosts, pulumi.log.info)
            if step.run.job.named_volumes:
                self.observer.statuses()
            run = step.run.with_files(self.observer.files())
            self._stage(replace(launch, step=replace(step, run=run)), warnings.append)

        def report(refused: Refusal | None) -> Refusal | pulumi.Output[Refusal | None]:
            for warning in warnings:
                pulumi.log.warn(str(warning))
            return refused or after(commands, lambda: self._release_if_failed(step.run.name))

        warnings: list[Problem] = []
        staged = after(self._needed_on(names), stage)
        commands = self._hold(step, names, launch.ticket, opts, staged)
        return staged.apply(report)

    def keep(self, step: Step, opts: pulumi.ResourceOptions) -> None:
        assert step.latest
        # Of a damaged record, only the state knows the hosts and the ticket.
        stored = [each for each in self._left if each.thing == history.RUN + step.run.name and step.latest.is_damaged]
        placed = [each.host for each in stored] or records.placed_on(step.latest)
        if names := [name for name in placed if name in self._fleet.hosts]:
            self._hold(step, names, stored[0].triggers[1] if stored else records.ticket_of(step.latest), opts)

    def _needed_on(self, hosts: Sequence[str]) -> list[Command]:
        return self._hosts.needed_on(hosts)

    def _stage(self, launch: staging.Launch, warn: Callable[[Problem], None]) -> None:
        staging.stage(launch, self.stack.settings, warn)

    def _hold(
        self,
        step: Step,
        hosts: Sequence[str],
        ticket: str,
        opts: pulumi.ResourceOptions,
        staged: pulumi.Output[Any] | None = None,
    ) -> list[Command]:
        return self._hosts.hold(step.run, hosts, ticket, opts, staged)

    def _release_if_failed(self, job: str) -> None:
        """A node that was refused its GPUs may be gone before the others call, and they would hold theirs in vain."""
        status = self.observer.statuses().get(job)
        if status and status.state == "failed" and not status.attempt:
            self.observer.stop(status)

    def _place(self, step: Step, free: Mapping[str, placement.HostCapacity]) -> list[str]:
        return placement.choose(step.run.job, free, folders.preferred_hosts(step, self._fleet.volumes))
