"""The files under docs/ that are made from the code. `make docs` writes them, and a test checks that it was run."""

from . import settings, support, troubleshooting


def pages() -> dict[str, str]:
    return {
        "reference/keys.md": settings.page(),
        "stack.schema.json": settings.schema_text(),
        "reference/support.md": support.page(),
        "reference/troubleshooting.md": troubleshooting.page(),
    }
