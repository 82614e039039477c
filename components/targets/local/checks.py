"""The checks of the `local` target."""

import os
from collections.abc import Iterator, Mapping

from ...node.errors import LaunchError
from ...node.launch.group import network
from ...node.provision import examination
from ...runs.run import Run
from ..checks import dry_run, machine
from ..checks.findings import HERE, Finding, Place, Report
from .backend import LocalBackend, python_of


def examine(backend: LocalBackend, runs: Mapping[str, Run] | None, *, measure: bool) -> Report:
    findings = list(_machine(backend, runs or {}))
    if runs is not None:
        findings += dry_run.findings(backend, runs)
    return Report(findings)


def _machine(backend: LocalBackend, runs: Mapping[str, Run]) -> Iterator[Finding]:
    place, seen = Place(HERE), examination.gpus()
    yield from machine.gpus(place, seen)
    if python := python_of(backend.stack):
        has_gpus = bool(seen["names"])
        yield from machine.torch(place, python, examination.torch_of(python), runs, has_gpus=has_gpus)
    yield machine.disk(place, examination.room(backend.root), "target.workDir")
    if os.path.isdir("/dev/shm"):
        yield machine.shm(place, examination.room("/dev/shm")["free"])
    try:
        network.launcher_ports()
        yield place.ok("ports", "ports")
    except LaunchError as error:
        yield place.problem("ports", error.message, error.remedy)
