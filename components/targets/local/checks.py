"""The checks of the `local` target."""

import os
from collections.abc import Iterator, Mapping

from ...node import nvidia_smi
from ...node.errors import LaunchError
from ...node.launch.group import network
from ...node.provision import examination
from ...runs.run import Run
from ..checks import dry_run, machine
from ..checks.findings import HERE, STACK, Finding, Place, Report
from .backend import LocalBackend, python_of


def examine(backend: LocalBackend, runs: Mapping[str, Run] | None, *, measure: bool) -> Report:
    findings = list(_machine(backend, runs or {}))
    if runs is not None:
        findings += [*dry_run.findings(backend, runs), *_shortages(runs)]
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


def _shortages(runs: Mapping[str, Run]) -> Iterator[Finding]:
    wanted = {name: run.job.nodes * run.job.resources.gpu for name, run in runs.items() if run.job.resources.gpu}
    try:
        present = len(nvidia_smi.usable(nvidia_smi.gpus())) if wanted else 0
    except LaunchError as error:
        yield Place(STACK).problem("capacity", error.message, error.remedy)
        return
    for name, count in wanted.items():
        if count > present:
            message = f"jobs.{name}.resources.gpu: its nodes need {count} in all, but this machine has {present}."
            yield Place(STACK).problem("capacity", message, "Lower it or nodes under trainup:overrides.")
