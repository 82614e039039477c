"""python -m benchmarks [--rounds N] [GROUP...]"""

import argparse
import importlib
import os
import platform
import sys
import tempfile
from pathlib import Path

from tests.lab import LabUnavailable

from .measuring import Bench
from .table import Row, markdown

GROUPS = (
    "local",
    "training",
    "restart",
    "scale",
    "code",
    "volumes",
    "history",
    "queue",
    "diagnose",
    "hosts",
    "cluster",
)
LONG = ("goodput",)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    choices = ", ".join(GROUPS + LONG)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {choices}; by default all but the last")
    parser.add_argument("--rounds", type=int, default=3, help="how often each way is timed (default: 3)")
    options = parser.parse_args()
    if unknown := [group for group in options.groups if group not in GROUPS + LONG]:
        parser.error(f"there is no group {unknown[0]}; choose from {choices}")
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")

    # As on most machines; else every command would compile what it imports.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    load = os.getloadavg()[0]
    rows: list[Row] = []
    methods, left_out = [], []
    for name in options.groups or GROUPS:
        group = importlib.import_module(f".{name}", __package__)
        with tempfile.TemporaryDirectory(prefix="trainup-bench-") as folder:
            try:
                for row in group.measure(Bench(Path(folder), options.rounds)):
                    print(*row.cells, row.profile, sep=" | ", file=sys.stderr)
                    rows.append(row)
                methods.append(f"- **{name}**: {' '.join(str(group.__doc__).split())}")
            except LabUnavailable as reason:
                left_out.append(f"- **{name}** was left out: {reason}.")
    print(markdown(rows))
    print(
        f"Medians with their range, of {options.rounds} rounds, or three times as many for quick commands. The ways of "
        f"a row take turns, in an order that rotates. {platform.system()}, {os.cpu_count()} cores, "
        f"load {load:.1f} at the start.\n"
    )
    print("\n".join([*methods, *left_out]))
    return 1 if left_out else 0


sys.exit(main())
