"""The Pulumi CLI, its plugins and the other programs, as this machine has them."""

import os
import shutil
from pathlib import Path

from ..project import toolchain
from ..project.plugins import Plugin
from ..spec.problems import refusal
from . import progress
from .contents import Contents, output_of


def _pulumi() -> Path:
    return toolchain.of_wrapper() or toolchain.find_or_fetch()


def add_pulumi(contents: Contents) -> None:
    """With what runs Python programs, and none of the other languages."""
    pulumi = _pulumi()
    folder = pulumi.resolve().parent
    if not (folder / "pulumi-language-python").exists():
        remedy = "Put the folder of Pulumi's own programs first on PATH, and run `python -m trainup.project.toolchain`."
        raise refusal("", f"{pulumi} has no pulumi-language-python beside it.", remedy)
    for program in (folder / "pulumi", *folder.glob("pulumi-*python*")):
        contents.files[f"programs/pulumi/{program.name}"] = program


def install_plugin(name: str) -> Path:
    """Returns its program or its folder."""
    plugin = Plugin.named(name)
    if found := plugin.find():
        return found
    with progress.filling(f"Fetching Pulumi's {name} plugin", plugin.folder.parent):
        output_of(
            [_pulumi(), "--non-interactive", *plugin.install_arguments],
            f"Pulumi's {name} plugin could not be downloaded",
            plugin.remedy,
            env={**os.environ, "PULUMI_SKIP_UPDATE_CHECK": "true"},
        )
    return plugin.folder


def add_plugin(contents: Contents, name: str) -> None:
    if (found := install_plugin(name)).is_dir():
        contents.add_folder(f"plugins/{found.name}", found)
    else:
        add_program(contents, found)


def on_path(name: str) -> Path:
    if found := shutil.which(name):
        return Path(found)
    raise refusal("", f"The far side needs {name}, and there is none on PATH to take along.", "Install it.")


def add_program(contents: Contents, program: Path) -> None:
    contents.files[f"programs/{program.name}"] = real = program.resolve()
    with real.open("rb") as file:
        if file.read(2) == b"#!" or real.name in ("snap", "mise", "aqua-proxy"):
            contents.notes.append(f"{program.name} only starts another program, which the far side must have too.")
