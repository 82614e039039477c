"""The files under docs/ that are made from the code. `make docs` writes them, and a test checks that it was run."""

from ..doctor import wording
from . import settings, support


def pages() -> dict[str, str]:
    return {
        "reference.md": settings.page(),
        "stack.schema.json": settings.schema_text(),
        "targets.md": support.page(),
        "troubleshooting.md": wording.page(),
    }
