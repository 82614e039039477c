"""Which jobs `--target` and `--exclude` leave out. The engine does not tell a program, so its command line is read."""

import argparse
import os
import re
from collections.abc import Sequence
from contextlib import suppress

import psutil

from ..targets.base import Resources
from .state import JOB_TYPE


def engine_arguments() -> list[str]:
    """With the options that newer engines also take from variables."""
    names = ("target", "target-dependents", "exclude", "exclude-dependents")
    written = ((name, os.environ.get(f"PULUMI_OPTION_{name.upper().replace('-', '_')}")) for name in names)
    arguments = [f"--{name}={each}" for name, value in written if value for each in value.split(",")]
    for process in psutil.Process().parents():
        with suppress(psutil.Error):
            if {"up", "update", "preview", "pre"}.intersection(words := process.cmdline()[1:]):
                return [*arguments, *words]
    return arguments


def skipped_jobs(arguments: Sequence[str], previous: Resources) -> set[str]:
    """A job counts as left out if any of its resources is: the engine could not finish what a stop would begin."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-t", "--target", "--target-replace", action="append", default=[])
    parser.add_argument("--exclude", action="append", default=[])
    for switch in ("--target-dependents", "--exclude-dependents"):
        parser.add_argument(switch, nargs="?", const="true", default="false")
    parser.add_argument("-y", "-f", "-r", "-d", "-e", action="store_true")  # which may stand in one word with -t
    options = parser.parse_known_args([word for word in arguments if not re.match(r"-[yfrde]+=", word)])[0]
    targeted = _matching(options.target, options.target_dependents, previous)
    excluded = _matching(options.exclude, options.exclude_dependents, previous)
    jobs = {each["urn"]: each["urn"].rpartition("::")[2] for each in previous if each["type"] == JOB_TYPE}
    left = excluded | ({each["urn"] for each in previous} - targeted if options.target else set())
    parents = {each.get("parent") for each in previous if each["urn"] in left}
    return {name for urn, name in jobs.items() if urn in parents or urn in excluded}


def _matching(patterns: Sequence[str], with_dependents: str, resources: Resources) -> set[str]:
    wanted = [re.escape(each).replace(r"\*\*", ".*").replace(r"\*", "[^:]*") for each in patterns]
    found = set[str]()
    # The state lists a resource after all that it needs.
    for each in resources:
        needs = {each.get("parent"), each.get("provider", "").rpartition("::")[0], *each.get("dependencies", [])}
        follows = with_dependents.lower() not in ("false", "f", "0") and not needs.isdisjoint(found)
        if follows or any(re.fullmatch(pattern, each["urn"]) for pattern in wanted):
            found.add(each["urn"])
    return found
