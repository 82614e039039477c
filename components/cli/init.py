"""`trainup init`: a new project, with a virtualenv that borrows the packages of the running one."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from ..project import borrowing, toolchain
from ..project.files import Project
from ..spec.problems import refusal
from ..store import hide_from_git

STARTER = Path(__file__).parents[1] / "starter"
GITIGNORE = "/.venv\n/.trainup/\n__pycache__/\n"


def create(folder: Path) -> None:
    """Overwrites nothing. In a project that is there already, as in a fresh clone, it only sets up the tools."""
    try:
        existing = (project := Project.around(folder.absolute())) and project.folder == folder.absolute()
        files = {} if existing else dict(_starter_files(folder))
        if taken := [name for name, content in files.items() if _differs(folder / name, content)]:
            raise refusal("", f"{folder / taken[0]} is there already.", "Name a new folder, or move that file away.")
        _make_virtualenv(folder / ".venv")
        toolchain.write_wrapper(folder / ".venv", toolchain.find_or_fetch())
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        if not (folder / ".gitignore").exists():
            (folder / ".gitignore").write_text(GITIGNORE)
    except OSError as error:
        message = f"{error.filename or folder}: {error.strerror}."
        raise refusal("", message, "Name a folder that you can write to.") from None
    print(f"The project is ready. To {'run its' if existing else 'train its two example'} jobs on this machine:\n")
    print(toolchain.first_commands(folder, "dev"))


def _starter_files(folder: Path) -> Iterator[tuple[str, bytes]]:
    """Pulumi.yaml comes last, so that an `init` that was cut short does not pass for a project."""
    payloads = [path for path in (STARTER / "payloads").glob("**/*") if path.suffix in (".py", ".txt")]
    for path in [*sorted(payloads), STARTER / "__main__.py", STARTER / "Pulumi.dev.yaml"]:
        yield path.relative_to(STARTER).as_posix(), path.read_bytes()
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", Path(os.path.abspath(folder)).name).strip("-.")[:60]
    # Pulumi keeps its own name for itself, and YAML would read a name such as 2026 as a number.
    name = name if re.match(r"[A-Za-z]", name) and name not in ("pulumi", "null", "true", "false") else f"train-{name}"
    template = (STARTER / "Pulumi.yaml").read_text()
    yield "Pulumi.yaml", template.replace("name: trainup\n", f"name: {name.rstrip('-')}\n", 1).encode()


def _differs(path: Path, content: bytes) -> bool:
    return path.exists() and (path.is_dir() or path.read_bytes() != content)


def _make_virtualenv(folder: Path) -> None:
    if folder.resolve() == Path(sys.prefix).resolve():
        hide_from_git(folder)
        return
    if folder.exists() and not borrowing.mark_of(folder).exists():
        raise refusal(
            "",
            f"{folder} is a virtualenv of your own.",
            f"Install trainup in it, and run {folder}/bin/trainup init; or move it away.",
        )
    borrowing.create(folder)
    toolchain.write_command(folder, "trainup", "trainup.cli")
    toolchain.write_command(folder, "pip", "pip")
