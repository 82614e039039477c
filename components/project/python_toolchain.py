"""Keeps Pulumi on the project's virtualenv.

Unless Pulumi.yaml says `toolchain: pip`, a newer Pulumi that finds the lock file of uv or Poetry in any folder above
hands the project to that tool, which installs another project's packages or runs another Python.
"""

from contextlib import suppress
from pathlib import Path

import yaml

from .files import Project, child


def _options(document: yaml.Node | None) -> yaml.Node | None:
    return child(child(document, "runtime"), "options")


def with_pip(text: str) -> str:
    """The text of a project file that names no toolchain, with nothing else changed."""
    options = _options(yaml.compose(text, yaml.SafeLoader))
    if not isinstance(options, yaml.MappingNode) or not options.value or child(options, "toolchain"):
        return text
    first = options.value[0][0]
    if options.flow_style:
        entry = '"toolchain": "pip", ' if first.style else "toolchain: pip, "
    else:
        entry = "toolchain: pip" + ("\r\n" if "\r\n" in text else "\n") + " " * first.start_mark.column
    return text[: first.start_mark.index] + entry + text[first.start_mark.index :]


def pin(project: Project) -> Path | None:
    """Adds the line if a lock file would mislead Pulumi, and then returns that file."""
    if not child(options := _options(project.document), "virtualenv") or child(options, "toolchain"):
        return None
    folders = (project.folder, *project.folder.parents)
    for lock in (folder / name for folder in folders for name in ("uv.lock", "poetry.lock")):
        # A project that cannot be written to is left to Pulumi.
        with suppress(OSError, UnicodeError):
            if lock.exists():
                project.file.write_bytes(with_pip(project.file.read_bytes().decode()).encode())
                return lock
    return None
