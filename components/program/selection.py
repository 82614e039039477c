"""Which jobs `--target` and `--exclude` leave out. The engine does not tell a program, so its command line is read."""

import re
from collections.abc import Iterable, Sequence

from .. import command_line
from ..targets.backend import Resources
from .state import JOB_TYPE, SECRET_TYPE


def engine_arguments() -> list[str]:
    """With the options that newer engines also take from variables."""
    names = ("--target", "--target-dependents", "--exclude", "--exclude-dependents")
    written = ((name, command_line.from_variable(name)) for name in names)
    arguments = [f"{name}={each}" for name, value in written if value for each in value.split(",")]
    return [*arguments, *command_line.of_the_engine().arguments]


def skipped_jobs(arguments: Sequence[str], previous: Resources, jobs: Iterable[str]) -> set[str]:
    """A job counts as left out if any of its resources is: the engine could not finish what a stop would begin."""
    urns = {each["urn"].rpartition("::")[2]: each["urn"] for each in previous if each["type"] == JOB_TYPE}
    stack = next((each["urn"] for each in previous if each["type"] == "pulumi:pulumi:Stack"), "")
    new = {name: "::".join([*stack.split("::")[:2], JOB_TYPE, name]) for name in jobs if stack and name not in urns}
    resources = [*previous, *({"urn": urn, "parent": stack} for urn in new.values())]

    targets = _values(arguments, "--target(-replace)?|-[yfrdejQ]*t")
    targeted = _matching(targets, _is_set(arguments, "--target-dependents"), resources)
    excluded = _matching(_values(arguments, "--exclude"), _is_set(arguments, "--exclude-dependents"), resources)
    left = excluded | ({each["urn"] for each in resources} - targeted if targets else set())
    parts: dict[str, list[str]] = {}
    for each in (each for each in previous if each["type"] != SECRET_TYPE):
        parts.setdefault(each.get("parent", ""), []).append(each["urn"])
    return {name for name, urn in (urns | new).items() if urn in excluded or left.intersection(parts.get(urn, [urn]))}


def _values(arguments: Sequence[str], option: str) -> list[str]:
    found = (re.fullmatch(rf"(?:{option})(?:=|(?=urn:|\*)|$)(?P<value>.*)", word) for word in arguments)
    return [each["value"] or following for each, following in zip(found, [*arguments[1:], ""], strict=False) if each]


def _is_set(arguments: Sequence[str], switch: str) -> bool:
    return any(re.fullmatch(rf"{switch}(=(true|t|1))?", word, re.IGNORECASE) for word in arguments)


def _matching(patterns: Sequence[str], with_dependents: bool, resources: Resources) -> set[str]:
    wanted = [re.escape(each).replace(r"\*\*", ".*").replace(r"\*", "[^:]*") for each in patterns]
    found = set[str]()
    # The state lists a resource after all that it needs.
    for each in resources:
        needs = {each.get("parent"), each.get("provider", "").rpartition("::")[0], *each.get("dependencies", [])}
        follows = with_dependents and not needs.isdisjoint(found)
        if follows or any(re.fullmatch(pattern, each["urn"]) for pattern in wanted):
            found.add(each["urn"])
    return found
