"""`trainup doctor`."""

import json
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.table import Table
from rich.text import Text

from ..doctor import examination
from ..project import passphrase
from ..project.config import StackConfig
from ..project.files import Project, repeated_keys
from ..project.wrapper import memory_of
from ..spec.problems import refuse_any
from ..targets.checks.findings import CLUSTER, EVERY_PAIR_UP_TO, HERE, STACK, WORST_FIRST, Finding, Report, rate, worst
from . import stacks
from .exits import Exit
from .report import print_table

FORMAT = 1
_COLOURS = {"ok": "green", "problem": "red", "warning": "yellow", "unknown": "magenta", "skipped": "dim"}


def show(name: str | None, *, as_json: bool, measure: bool) -> Exit:
    project, name = stacks.chosen(name)
    refuse_any([*repeated_keys(project.file), *repeated_keys(project.stack_file(name))])
    StackConfig(project, name).refuse_if_too_large()
    config = stacks.config_of(project, name, decrypted=("target", "volumes", "registries"))
    _see_the_passphrase_as_up_does(project, name)
    with redirect_stdout(sys.stderr):
        home = stacks.identity_of(project, name).home
        where = project.name, stacks.short(name), project.folder
        report = examination.examine(*where, config, measure=measure, home=home)
    if as_json:
        print(json.dumps(as_data(report), indent=2))
    else:
        show_tables(report)
    if worst(each for each in report.findings if each.check == examination.SETTINGS) == "problem":
        return Exit.REFUSED
    return {"problem": Exit.FAILED, "unknown": Exit.UNKNOWN}.get(worst(report.findings), Exit.OK)


def _see_the_passphrase_as_up_does(project: Project, stack: str) -> None:
    """The virtualenv's `pulumi` supplies an empty one, and `up` then refuses to store private keys."""
    salt = passphrase.salt_of(project.stack_file(stack))
    if salt and "PULUMI_CONFIG_PASSPHRASE" not in os.environ:
        with TemporaryDirectory() as scratch:
            if passphrase.is_empty(salt, memory_of(project) if memory_of(project).is_dir() else Path(scratch)):
                os.environ["PULUMI_CONFIG_PASSPHRASE"] = ""


def _by_place(report: Report) -> dict[str, list[Finding]]:
    places: dict[str, list[Finding]] = {place: [] for place in (HERE, CLUSTER, *report.hosts, STACK)}
    for finding in sorted(report.findings, key=lambda each: WORST_FIRST.index(each.state)):
        places[finding.where].append(finding)
    return {place: findings for place, findings in places.items() if findings}


def as_data(report: Report) -> dict[str, object]:
    by_place = _by_place(report)
    return {
        "format": FORMAT,
        "state": _verdict(report.findings),
        "hosts": {host: _verdict(by_place.get(host, ())) for host in report.hosts},
        "findings": [asdict(finding) for findings in by_place.values() for finding in findings],
        "bandwidth": report.bandwidth,
    }


def _verdict(findings: Sequence[Finding]) -> str:
    made = [each for each in findings if each.state != "skipped"]
    return worst(made) if made else "skipped"


def show_tables(report: Report) -> None:
    table = Table("WHERE", "STATE", "CHECK", box=None, pad_edge=False)
    table.add_column("FOUND", overflow="fold")
    for place, findings in _by_place(report).items():
        for number, row in enumerate(_rows(findings)):
            table.add_row("" if number else place, *row)
    print_table(table)
    if report.bandwidth and len(report.hosts) <= EVERY_PAIR_UP_TO:
        print("\nBandwidth in Gbit/s, of one TCP stream from row to column:")
        print_table(_matrix(report))
    elif report.bandwidth:
        print("\nBandwidth in Gbit/s, of one TCP stream, for a sample of pairs:")
        print_table(_samples(report))
    counts = Counter(each.state for each in report.findings)
    told = [f"{counts[state]} {state}{'s' * (counts[state] > 1)}" for state in ("problem", "warning") if counts[state]]
    told += [f"{counts['unknown']} with no answer"] if counts["unknown"] else []
    print(f"\n{', '.join(told) or 'No problem was found'}.")


def _rows(findings: Sequence[Finding]) -> Iterator[tuple[Text, str, str]]:
    """A row for each complaint, and one for all that is well."""
    for each in findings:
        if each.state != "ok":
            text = "\n".join(filter(None, [each.message.strip(), each.remedy and f"Remedy: {each.remedy}"]))
            yield Text(each.state, _COLOURS[each.state]), each.check, _printable(text)
    if well := [each.message for each in findings if each.state == "ok"]:
        yield Text("ok", _COLOURS["ok"]), "", _printable(", ".join(well))


def _printable(text: str) -> str:
    return "".join(letter for letter in text if letter.isprintable() or letter == "\n")


def _speed(bits_per_second: int | None) -> str:
    return "none" if bits_per_second is None else rate(bits_per_second)


def _matrix(report: Report) -> Table:
    table = Table("", box=None, pad_edge=False)
    for host in report.hosts:
        table.add_column(host, justify="right", overflow="fold")
    for sender in report.hosts:
        row = report.bandwidth.get(sender, {})
        table.add_row(sender, *(_speed(row[host]) if host in row else "-" for host in report.hosts))
    return table


def _samples(report: Report) -> Table:
    table = Table("FROM", "TO", box=None, pad_edge=False)
    for sender in (host for host in report.hosts if host in report.bandwidth):
        table.add_row(sender, ", ".join(f"{to} {_speed(speed)}" for to, speed in report.bandwidth[sender].items()))
    return table
