"""The checks of SSH hosts, in a swarm or not. Each host is judged by itself, whatever the others do."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ....images.needs import Need
from ....machines import errors, setup
from ....machines.errors import HostError, UnreachableError
from ....machines.fleet import Fleet
from ....machines.reach import Remote, on_each
from ....machines.ssh.client import check_agent
from ....node.errors import listing
from ....node.protocol import Json
from ....runs.run import Run
from ....spec.problems import Problem, Refusal
from ... import profile_of
from ...checks import dry_run, images, machine
from ...checks.findings import HERE, STACK, Finding, Place, Report, from_problems, host_of
from ..backend import HostsBackend
from . import sources
from .network import Network, Ports


@dataclass(frozen=True)
class Examined:
    seen: Json
    clock: tuple[float, float]
    """How far it is ahead of ours, and how far that may be out."""
    findings: Sequence[Finding]


def examine(
    backend: HostsBackend,
    runs: Mapping[str, Run] | None,
    *,
    measure: bool,
    more: Callable[[HostsBackend, Mapping[str, Examined]], Iterable[Finding]] = lambda *_: (),
) -> Report:
    fleet, profile = backend.fleet, profile_of(backend)
    report = Report(hosts=[*fleet.hosts, *fleet.abandoned])
    try:
        check_agent()
    except HostError as error:
        report.findings.append(Place(HERE).problem("ssh", error.message, error.remedy))
    report.findings += [Place(name).skipped("ssh", "It is abandoned, and was not dialled.") for name in fleet.abandoned]
    needs = profile.images(runs) if runs else ()
    pulled = [need for need in needs if runs and any(not runs[job].bundled for job in need.jobs)]
    answers = on_each(fleet.hosts.values(), lambda host: _examine_host(backend, host, runs or {}, pulled))
    examined = {name: each for name, each in answers.items() if isinstance(each, Examined)}
    for name, answer in answers.items():
        if isinstance(answer, Examined):
            report.findings += answer.findings
        else:
            word = Place(name).unknown if isinstance(answer, UnreachableError) else Place(name).problem
            report.findings.append(word("ssh", answer.message, errors.problem(name, answer).remedy))
    report.findings += machine.clocks({name: each.clock for name, each in examined.items()})
    report.findings += _differences({name: each.seen for name, each in examined.items()})

    servers, endpoints = _servers(fleet, list(examined)).values(), {}
    for name, each in examined.items():
        ports = Ports(each.seen, serves_share=name in servers, swarm=backend.stack.settings.kind == "swarm")
        report.findings += ports.findings(Place(name))
        endpoints[name] = ports.endpoints()
    if len(examined) > 1:
        network = Network({name: fleet.hosts[name] for name in examined}, endpoints)
        network.try_out(measure=measure)
        report.findings += network.findings()
        report.bandwidth = network.bandwidth
        examined = {name: each for name, each in examined.items() if name not in network.lost}
    report.findings += more(backend, examined)

    if runs is not None:
        report.findings += _dry_run(backend, runs, list(examined))
    if needs:
        present = {name: each.seen["docker"]["images"] for name, each in examined.items()}
        report.findings += images.examine(profile, needs, present)
    return report


def _examine_host(backend: HostsBackend, host: Remote, runs: Mapping[str, Run], needs: Sequence[Need]) -> Examined:
    # The login, which may take only seconds.
    host.glance("examination.clock")
    host.check_for_pulumi()
    clock = min((_read_clock(host) for _ in range(3)), key=lambda reading: reading[1])
    settings, place = backend.stack.settings, Place(host.name)
    in_containers, python = settings.target.runtime == "docker", host.settings.python
    seen = host.call("examination.examine", docker=in_containers, python=python, images=[need.pulled for need in needs])
    has_gpus = bool(seen["gpus"]["names"])
    findings = [place.ok("ssh", f"{host.facts.login}@{host.hop}"), _sudo(place, host, seen["noRoot"])]
    findings += machine.gpus(place, seen["gpus"])
    if python and not in_containers:
        findings += machine.torch(place, python, seen["torch"], runs, has_gpus=has_gpus)
    if in_containers:
        findings += machine.docker(place, seen["docker"], has_gpus=has_gpus)
    findings += [machine.disk(place, seen["room"], "workDir"), machine.shm(place, seen["shm"])]
    findings += sources.examine(host, settings, needs, seen)
    return Examined(seen, clock, findings)


def _read_clock(host: Remote) -> tuple[float, float]:
    asked = time.time()
    theirs = host.glance("examination.clock")["now"]
    answered = time.time()
    return theirs - (asked + answered) / 2, (answered - asked) / 2


def _sudo(place: Place, host: Remote, obstacle: str | None) -> Finding:
    """What needs root now is among the refusals of `up`."""
    if not obstacle:
        return place.ok("sudo", "sudo")
    if not host.settings.sudo:
        return place.ok("sudo", "sudo turned off")
    remedy = "Give the user sudo or set sudoPassword as a secret. If the host needs no set-up, set sudo: false."
    return place.warning("sudo", f"{obstacle}, so nothing can be installed or mounted.", remedy)


def _differences(seen: Mapping[str, Json]) -> Iterator[Finding]:
    torches = {name: each["torch"] and each["torch"]["version"] for name, each in seen.items()}
    yield from machine.differences("torch", "torch", torches, "Install one version on all hosts.")
    drivers = {name: each["gpus"]["driver"] for name, each in seen.items()}
    yield from machine.differences("drivers", "driver", drivers, "Use a CUDA that the oldest supports, or upgrade it.")
    counts = {name: str(len(each["gpus"]["names"]) or "") for name, each in seen.items()}
    remedy = "If one has dropped out, see `dmesg`. Else set resources.gpu to a number that all of a job's hosts have."
    yield from machine.differences("drivers", "number of GPUs", counts, remedy)


def _servers(fleet: Fleet, present: Sequence[str]) -> dict[str, str | None]:
    """The host that serves each Samba volume, or None where that may be one that is not `present`."""
    servers = {}
    for name, volume in fleet.volumes.items():
        if volume.kind == "samba" and fleet.hosts:
            kinds = {host: fleet.hosts[host].facts.parts.get(f"volume.{name}", {}).get("kind") for host in present}
            if volume.server or len(present) < len(fleet.hosts):
                serving = [host for host, kind in kinds.items() if kind == "share"]
                unless_set_up = [] if any(kinds.values()) else list(fleet.hosts)
                server = volume.server or next(iter([*serving, *unless_set_up]), None)
            else:
                server = setup.home_of(name, volume, list(fleet.hosts.values())).name
            servers[name] = server if server in present else None
    return servers


def _dry_run(backend: HostsBackend, runs: Mapping[str, Run], present: list[str]) -> Iterator[Finding]:
    """`up` stops at the first host that fails it. Here that host is set aside, and the rest are asked again."""
    fleet = backend.fleet
    everyone, volumes = fleet.hosts, fleet.volumes
    problems: list[Problem] = []
    while present:
        fleet.hosts, fleet.volumes = everyone, volumes
        unserved = [name for name, server in _servers(fleet, present).items() if server is None]
        fleet.hosts = {name: everyone[name] for name in present}
        fleet.volumes = {name: volume for name, volume in volumes.items() if name not in unserved}
        problems += [*fleet.mix_ups(()), *fleet.exposed_keys()]
        try:
            whole = len(present) == len(everyone)
            statuses = backend.list().latest if whole else {}
            yield from dry_run.strays(backend, statuses)
            found = dry_run.changes(backend, runs if whole else {}, statuses)
            problems += found.problems
            yield from from_problems(found.warnings, "warning", everyone)
        except Refusal as refused:
            problems += refused.problems
            if culprits := {host_of(problem, present) for problem in refused.problems} - {None}:
                present = [name for name in present if name not in culprits]
                continue
        yield from from_problems(fleet.exposed_shares(), "warning", everyone)
        if not whole:
            left_out = listing(["the jobs' placement", *(f"the volume {name}" for name in unserved)])
            message = f"Not checked without {listing(name for name in everyone if name not in present)}: {left_out}."
            yield Place(STACK).skipped("setup", message)
        break
    fleet.hosts, fleet.volumes = everyone, volumes
    yield from from_problems(problems, "problem", everyone)
