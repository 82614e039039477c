"""The folders of a snapshot that `pip install -e` would put on Python's path. It would lead to the project itself."""

import os
import re
from collections.abc import Iterator, Sequence

from ..text import decoded
from .snapshot import Snapshot

BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
# setuptools' package_dir and packages.find.where, in any of its three files.
_PACKAGE_FOLDER = re.compile(
    r"""(?:package.dir\s*=\s*(?:\{\s*(?:""|'')\s*[:=]\s*["']|=\s*)|where\s*=\s*\[["'])([\w./-]+)"""
)
_IMPORTS_SRC = re.compile(rb"(?m)^[ \t]*(?:from|import) src\b")


def files_of(module: str) -> list[str]:
    return [module.replace(".", "/") + ending for ending in (".py", "/__main__.py")]


def build_text(code: Snapshot, project: str) -> str:
    """All the build files in that folder of the code."""
    paths = (os.path.normpath(f"{project}/{name}") for name in BUILD_FILES)
    return "\n".join(decoded(code.read(each)) for each in paths if each in code.listing)


def name_in(build_files: str) -> str:
    """The project's, as its package would be called."""
    found = re.search(r"""(?m)(?:^|\()\s*name\s*=\s*(?:["']([\w.-]+)["']|([\w.-]+)\s*$)""", build_files)
    return re.sub(r"[-.]", "_", found[1] or found[2]).lower() if found else ""


def of(code: Snapshot, module: str | None, installed: Sequence[str]) -> list[str]:
    """`installed` are the projects that the requirements name."""
    paths = ["src"] if module and any(f"src/{name}" in code.listing for name in files_of(module)) else []
    for project in dict.fromkeys([*installed, "."]):
        paths += _of_project(code, project, project in installed)
    return list(dict.fromkeys(paths))


def _of_project(code: Snapshot, project: str, is_installed: bool) -> Iterator[str]:
    """Unless the requirements ask for it, it takes proof: a folder of the wrong kind would hide installed packages."""

    def inside(name: str) -> str:
        return os.path.normpath(f"{project}/{name}")

    build = build_text(code, project)
    if not build and not is_installed:
        return
    if (declared := _PACKAGE_FOLDER.search(build)) and inside(declared[1]) != project:
        yield inside(declared[1])
        return
    src, name = inside("src"), name_in(build)
    sources = [each for each in code.listing if each.endswith(".py")]
    is_a_package = is_installed or re.search(r"(?m)^\[build-system\]|\bsetup\(", build)
    if name and any(each.lower() == inside(f"{name}/__init__.py").lower() for each in sources):
        yield project
    elif (
        is_a_package
        and f"{src}/__init__.py" not in code.listing
        and any(each.startswith(f"{src}/") for each in sources)
        and not any(b" src" in text and _IMPORTS_SRC.search(text) for text in map(code.read, sources))
    ):
        yield src
    elif is_installed:
        yield project
