"""The files under docs/ that are made from the code. `make docs` writes them, and a test checks that it was run."""

from ..doctor import wording
from . import schema, settings, support


def pages() -> dict[str, str]:
    return {
        "reference.md": settings.page(),
        "stack.schema.json": schema.text(),
        "targets.md": support.page(),
        "troubleshooting.md": wording.page(),
    }
