"""Which jobs `--target` and `--exclude` leave out."""

from collections.abc import Iterable, Sequence

from ..selection import left_out
from ..targets.backend import Resources
from .state import JOB_TYPE, SECRET_TYPE


def skipped_jobs(arguments: Sequence[str], previous: Resources, jobs: Iterable[str]) -> set[str]:
    """A job counts as left out if any of its resources is: the engine could not finish what a stop would begin."""
    urns = {each["urn"].rpartition("::")[2]: each["urn"] for each in previous if each["type"] == JOB_TYPE}
    stack = next((each["urn"] for each in previous if each["type"] == "pulumi:pulumi:Stack"), "")
    new = {name: "::".join([*stack.split("::")[:2], JOB_TYPE, name]) for name in jobs if stack and name not in urns}
    resources = [*previous, *({"urn": urn, "parent": stack} for urn in new.values())]

    left, excluded = left_out(arguments, resources)
    parts: dict[str, list[str]] = {}
    for each in (each for each in previous if each["type"] != SECRET_TYPE):
        parts.setdefault(each.get("parent", ""), []).append(each["urn"])
    return {name for name, urn in (urns | new).items() if urn in excluded or left.intersection(parts.get(urn, [urn]))}
