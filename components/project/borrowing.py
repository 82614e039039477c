"""A project's virtualenv that borrows the packages of the Python in which trainup is installed."""

import os
import shlex
import site
import sysconfig
import venv
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from ..store import hide_from_git


def mark_of(folder: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}), "trainup-borrowed.pth")


def create(folder: Path) -> None:
    """A folder of its own keeps our `pulumi` out of the user's environment, and takes no time or space."""
    sources = [*site.getsitepackages(), *[site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)]
    mark_of(folder).parent.mkdir(parents=True, exist_ok=True)
    mark_of(folder).write_text("".join(f"import site; site.addsitedir({source!a})\n" for source in sources))
    venv.create(folder, symlinks=True)
    hide_from_git(folder)
    add_commands(folder)


def add_commands(folder: Path) -> None:
    """The borrowed packages' commands, such as torchrun, also those of packages that were installed since."""
    for point in metadata.entry_points(group="console_scripts") if mark_of(folder).exists() else ():
        if not os.path.lexists(path := folder / "bin" / point.name):
            # A `#!` line could not name a Python with a space in its path.
            program = (
                f"import sys; sys.argv[0] = {point.name!r}; sys.path[0] = {str(path.parent.absolute())!r}; "
                f"import {point.module} as m; sys.exit(m.{point.attr}())"
            )
            with suppress(OSError):
                path.write_text(f'#!/bin/sh\nexec "${{0%/*}}/python" -c {shlex.quote(program)} "$@"\n')
                path.chmod(0o755)
