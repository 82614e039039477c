"""The hosts of all runs that one `up` starts. They are fixed then, however long a run waits for its turn there."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...machines.fleet import Fleet
from ...node.errors import listing
from ...node.protocol import Json
from ...runs.lifecycle import Plan, Step
from ...spec.job import Job
from ...spec.problems import Problem
from ...spec.settings import Settings
from . import placement
from .placement import HostCapacity

_ADD_A_VOLUME = "Add a volume under trainup:volumes, or give both the same hosts."


@dataclass(frozen=True)
class Assignment:
    hosts: Sequence[str]
    """In the order of node ranks."""
    slots: int | None = None
    """These hosts' share of its sweep's `parallel`."""
    finds_gpus: bool = True
    """As far as this `up` can tell, they are free."""


@dataclass
class Assigner:
    fleet: Fleet
    settings: Settings
    plan: Plan
    capacities: dict[str, HostCapacity]
    assigned: dict[str, Assignment] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    kept_back: dict[str, tuple[str, str]] = field(default_factory=dict)

    def assign(self, name: str, steps: Sequence[Step]) -> None:
        """A job or a sweep, after those that it comes after."""
        starting = [step for step in steps if step.starts]
        job = self._near_its_inputs(starting[0])
        shares = self._shares(job, steps) if job.parallel else {}
        counts = Counter(tuple(self.hosts_of(each)) for each in steps if _goes_on(each))
        for step in starting:
            preferred = placement.preferred_hosts(step, self.fleet.volumes)
            if shares and not preferred:
                hosts = min(shares, key=lambda group: (counts[group] + 1) / min(shares[group], self._seats(job, group)))
            else:
                hosts = tuple(placement.choose(job, self.capacities, preferred))
            counts[hosts] += 1
            self.assigned[step.run.name] = Assignment(
                hosts, job.parallel and shares.get(hosts, 1), self._take(job, hosts)
            )
            self.problems += [*placement.out_of_reach(step, self.fleet, hosts), *self._out_of_sight(name, step, hosts)]

    def _take(self, job: Job, hosts: Sequence[str]) -> bool:
        are_free = True
        for name in hosts:
            host = self.capacities[name]
            wanted = placement.gpus_taken(job, host.gpus)
            are_free &= wanted <= host.free_gpus
            self.capacities[name] = replace(host, free_gpus=max(0, host.free_gpus - wanted), runs=host.runs + 1)
        return are_free

    def _seats(self, job: Job, hosts: Sequence[str]) -> int:
        """How many of its trials the GPUs of those hosts can take at once."""
        gpus = [self.capacities[name].gpus for name in hosts]
        seats = (each // wanted for each in gpus if (wanted := placement.gpus_taken(job, each)))
        return max(1, min(seats, default=job.parallel or 1))

    def _shares(self, job: Job, steps: Sequence[Step]) -> dict[tuple[str, ...], int]:
        """`parallel`, split among groups that have no host in common. So each host can count by itself."""
        assert job.parallel
        gpus = {name: host.gpus for name, host in self.capacities.items()}
        needs, wants_none = placement.gpus_needed(job, gpus), job.resources.gpu == 0
        left = [name for name in job.hosts or gpus if gpus[name] >= needs]
        taken, shares = self._slots_taken(steps, job.parallel), dict[tuple[str, ...], int]()
        for group, slots in taken.items():
            if len(group) == job.nodes and set(group) <= set(left) and len(shares) < job.parallel:
                shares[group], left = slots, [name for name in left if name not in group]
        # Trials on hosts that the new ones cannot use count too, but must not keep those out.
        free = max(job.parallel - sum(taken.values()), not shares)
        while free and len(left) >= job.nodes:
            group = tuple(placement.choose(_on(job, left), self.capacities))
            shares[group], left, free = 1, [name for name in left if name not in group], free - 1
        shares = dict(sorted(shares.items()))
        for _ in range(min(free, len(steps) * len(shares))):
            least = min(shares, key=lambda each: (shares[each] + 1) / (1 if wants_none else self._seats(job, each)))
            shares[least] += 1
        return shares

    def _slots_taken(self, steps: Sequence[Step], parallel: int) -> Counter[tuple[str, ...]]:
        """By the trials that have their hosts already. Running ones count only while they are within `parallel`."""
        running, given = Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
        for step in steps:
            if _goes_on(step) and step.latest:
                hosts, records = tuple(self.hosts_of(step)), (step.latest.native or {}).values()
                running[hosts] += not step.latest.is_waiting
                given |= Counter({hosts: max([1, *(each.slots or 1 for each in records if step.latest.is_waiting)])})
            elif step.starts and (pinned := tuple(placement.preferred_hosts(step, self.fleet.volumes))):
                given |= Counter([pinned])
        return given | running if (given | running).total() <= parallel else given

    def hosts_of(self, step: Step) -> Sequence[str]:
        if step.run.name in self.assigned:
            return self.assigned[step.run.name].hosts
        return step.latest.notes.hosts if step.latest else ()

    def _earlier(self, step: Step) -> Iterator[tuple[Step, bool]]:
        """Those whose folders or end no volume shows. Each comes with whether its folders are named."""
        for name in step.run.job.earlier:
            for other in (self.plan.steps[each] for each in self.settings.members(name)):
                output = None if other.starts or not other.latest else other.latest.output or ""
                on_volume = [
                    each for each in self.fleet.volumes.values() if (output or "").startswith(f"{each.mount}/")
                ]
                if name in step.run.job.named_jobs and not (self.fleet.output_volume if output is None else on_volume):
                    yield other, True
                elif not self.fleet.output_volume and (other.starts or _goes_on(other)):
                    yield other, False

    def _near_its_inputs(self, step: Step) -> Job:
        job, gpus = step.run.job, {name: host.gpus for name, host in self.capacities.items()}
        for other, is_named in self._earlier(step):
            there = [name for name in self.hosts_of(other)[: job.nodes] if name in (job.hosts or gpus)]
            if (
                (is_named or job.wait == "queued")
                and there
                and not any(placement.shortages("", _on(job, there), gpus, ""))
            ):
                return _on(job, there)
        return job

    def _out_of_sight(self, name: str, step: Step, hosts: Sequence[str]) -> Iterator[Problem]:
        """Node 0 has the metrics, and is where a script saves."""
        for other, is_named in self._earlier(step):
            theirs = self.hosts_of(other)
            if theirs[:1] and theirs[0] == hosts[0] and set(hosts) <= set(theirs):
                continue
            apart = (
                f"{other.run.name} is on {listing(theirs) or 'a host that has left'}, and this job on {listing(hosts)}"
            )
            if is_named:
                message = f"it names a folder of {other.run.group}, but they would share no disk: {apart}."
                remedy = f"`trainup rerun {other.run.group}` puts its files on the volume."
                yield Problem(f"jobs.{name}", message, remedy if self.fleet.output_volume else _ADD_A_VOLUME)
                return
            self.kept_back[name] = f"{apart}, with no disk in common", _ADD_A_VOLUME


def _goes_on(step: Step) -> bool:
    return bool(not step.starts and step.latest and not step.latest.ended)


def _on(job: Job, hosts: Sequence[str]) -> Job:
    return job.model_copy(update={"hosts": tuple(hosts)})


def capacities(fleet: Fleet, plan: Plan, holders: Mapping[str, object]) -> dict[str, HostCapacity]:
    """`holders` are the answers of the hosts that have GPUs."""
    found = {}
    for name, host in fleet.hosts.items():
        answer: Json = each if isinstance(each := holders.get(name), dict) else {"holders": [], "waiting": 0}
        own = sum(name in status.notes.hosts for status in plan.undisturbed.values())
        free = 0 if answer["waiting"] else answer["holders"].count(None)
        busy = answer["waiting"] + len(set(answer["holders"]) - {None})
        found[name] = HostCapacity(len(host.facts.gpus), free, max(own, busy))
    return found
