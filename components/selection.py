"""What `--target` and `--exclude` leave out. The engine does not tell a program, so its command line is read."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from . import command_line

Resources = Sequence[Mapping[str, Any]]


def engine_arguments() -> list[str]:
    """With the options that newer engines also take from variables."""
    names = ("--target", "--target-dependents", "--exclude", "--exclude-dependents")
    written = ((name, command_line.from_variable(name)) for name in names)
    arguments = [f"{name}={each}" for name, value in written if value for each in value.split(",")]
    return [*arguments, *command_line.of_the_engine().arguments]


def left_out(arguments: Sequence[str], resources: Resources) -> tuple[set[str], set[str]]:
    """The URNs that the engine leaves alone, and those among them that are excluded."""
    targets = _values(arguments, "--target(-replace)?|-[yfrdejQ]*t")
    targeted = _matching(targets, _is_set(arguments, "--target-dependents"), resources)
    excluded = _matching(_values(arguments, "--exclude"), _is_set(arguments, "--exclude-dependents"), resources)
    return excluded | ({each["urn"] for each in resources} - targeted if targets else set()), excluded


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
