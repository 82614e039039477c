"""Gives the far side its virtualenv, its `pulumi`, the plugins and the other programs, all from the loaded bundle."""

import hashlib
import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from ..project import toolchain
from ..spec.problems import refusal
from . import progress
from .archive import Files

OWN_WHEELS = "wheels/trainup/"
_MARK = "trainup-bundle"
"""In a virtualenv that a bundle has made: a digest of its wheels, once they are all installed."""
# Wheels are zips, and Python adds bytecode.
_GROWTH = 5


def room_for(files: Files) -> int:
    factors = {OWN_WHEELS: _GROWTH, "plugins/": 1}
    return sum(each["size"] * n for name, each in files.items() for top, n in factors.items() if name.startswith(top))


def refuse_foreign(venv: Path) -> None:
    if os.path.lexists(venv) and not (venv / _MARK).exists() and not (venv / "bin" / "trainup").exists():
        raise refusal(
            "", f"{venv} is a virtualenv of your own, with no trainup.", "Move it away, or name a new folder."
        )


def set_up(venv: Path, store: Path, files: Files, python: str) -> Iterator[str]:
    """Yields what the user should know."""
    _install_plugins(store / "plugins")
    ours = not venv.exists() or (venv / _MARK).exists()
    if ours:
        _make(venv, store, {name: each for name, each in files.items() if name.startswith(OWN_WHEELS)}, python)
    else:
        yield ".venv is your own, and keeps its trainup. To get the bundle's, move it away and load again."
    if ours or not (venv / "bin" / "pulumi").exists():
        toolchain.write_wrapper(venv, store / "programs" / "pulumi" / "pulumi")
    for program in filter(Path.is_file, (store / "programs").glob("*")):
        link = venv / "bin" / program.name
        if ours or not link.exists():
            link.unlink(missing_ok=True)
            link.symlink_to(program)


def _install_plugins(plugins: Path) -> None:
    home = Path(os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi", "plugins")
    for plugin in plugins.glob("*"):
        if not (home / plugin.name).exists():
            draft = home / f".{plugin.name}"
            shutil.copytree(plugin, draft, dirs_exist_ok=True)
            draft.rename(home / plugin.name)


def _make(venv: Path, store: Path, wheels: Files, python: str) -> None:
    """pip runs from its own wheel, since Debian's Python has no ensurepip."""
    python = os.path.realpath(python)
    digest = hashlib.sha256(json.dumps([wheels, str(venv), python], sort_keys=True).encode()).hexdigest()
    if (venv / _MARK).exists() and (venv / _MARK).read_text() == digest and (venv / "bin" / "python").exists():
        return
    shutil.rmtree(venv, ignore_errors=True)
    venv.mkdir(exist_ok=True)
    (venv / _MARK).write_text("")
    (venv / ".gitignore").write_text("*\n")
    paths = [store / name for name in wheels]
    pip = next((path for path in paths if path.name.startswith("pip-")), store / "pip")
    install = ["--isolated", "--disable-pip-version-check", "install", "--no-index", "--no-deps", "--no-cache-dir"]
    with progress.filling("Installing trainup", venv):
        _run(python, "-I", "-m", "venv", "--without-pip", venv)
        _run(venv / "bin" / "python", "-I", pip / "pip", *install, "--ignore-installed", "--no-compile", *paths)
    (venv / _MARK).write_text(digest)


def _run(*argv: str | Path) -> None:
    env = {**os.environ, "PIP_CONFIG_FILE": os.devnull}
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", env=env)
    if done.returncode:
        said = "\n".join(f"{done.stdout}{done.stderr}".strip().splitlines()[-5:])
        raise refusal("", f"trainup could not be installed:\n{said}", "Mend that, and load the bundle again.")
