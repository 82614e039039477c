"""One whole checkup of a stack."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

from ..runs.run import Run
from ..spec.parsing import parse
from ..spec.problems import Problem, Refusal
from ..targets import backend_of, profile_of
from ..targets.checks.findings import STACK, Place, Report
from ..targets.preparation import prepare
from ..targets.stack import Stack
from . import tools

SETTINGS = "settings"


def examine(
    project: str, stack: str, folder: Path, config: Mapping[str, Any], *, measure: bool, home: str | None = None
) -> Report:
    """Raises Refusal only if the settings do not say what the target is."""
    place = Place(STACK)
    runs: Mapping[str, Run] | None
    try:
        prepared = prepare(project, stack, folder, config, home=home)
        backend, runs, findings = prepared.backend, prepared.runs, [place.ok(SETTINGS, "settings")]
    except Refusal as refused:
        settings = parse(config).settings
        if settings.target is None:
            raise
        backend, runs = backend_of(Stack(project, stack, folder, settings, home)), None
        findings = [place.problem(SETTINGS, str(Problem(p.path, p.message)), p.remedy) for p in refused.problems]
        findings.append(place.skipped("setup", "Jobs, volumes and images are checked once the settings are sound."))
    checks = import_module(f"..targets.{backend.stack.settings.kind}.checks", __package__)
    with ThreadPoolExecutor(1) as pool:
        here = pool.submit(list, tools.examine(profile_of(backend), runs or {}))
        report: Report = checks.examine(backend, runs, measure=measure)
        report.findings = list(dict.fromkeys([*here.result(), *findings, *report.findings]))
    return report
