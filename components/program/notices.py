"""What an `up` or a preview tells before it changes anything."""

from collections.abc import Iterator

from ..runs.lifecycle import Plan

_MOST_NAMED = 20


def left_out(plan: Plan, *, of_all: bool) -> Iterator[str]:
    """A script that misses a file may take another way without a word. Jobs with one snapshot share a line."""
    jobs: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for name, step in plan.steps.items():
        if (step.starts or of_all) and step.run.snapshot and step.run.snapshot.left_out:
            jobs.setdefault(tuple(step.run.snapshot.left_out.items()), []).append(name)
    for patterns, names in jobs.items():
        lines = [f"Left out of the code of {_listed(names)}:"]
        for reason in dict.fromkeys(reason for _, reason in patterns):
            lines.append(f"  {_listed([pattern for pattern, why in patterns if why == reason])} ({reason})")
        yield "\n".join([*lines, "  To ship one, put !PATH in .trainupignore. For data, use the job's links."])


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
