"""Sets up the far side. The loader carries this too, so it and all that it imports use the standard library only."""

import argparse
import hashlib
import json
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ..node.system import digest_of
from ..offline import FOLDER, INDEX
from ..programs import output_of, zipped
from ..project import toolchain
from ..spec.problems import Refusal, refusal
from . import platforms, progress, scratch
from .archive import Archive, Files, require_room

_PROJECT = "project/"
OWN_WHEELS = "wheels/trainup/"
_MARK = "trainup-bundle"
"""In a virtualenv that a bundle has made: a digest of its wheels, once they are all installed."""
# Wheels are zips, and Python adds bytecode.
_GROWTH = 5
_LOADER_MODULES = (
    *("folders", "programs", "offline", "project/toolchain", "spec/problems"),
    *("node/errors", "node/protocol", "node/system"),
    *(f"bundle/{name}" for name in ("archive", "loading", "platforms", "progress", "scratch")),
)
_LOADER_MAIN = """\
import sys

if sys.version_info < (3, 11):
    sys.exit("trainup needs Python 3.11 or newer, and this is %d.%d." % sys.version_info[:2])
from trainup_loader.bundle.loading import main

main()
"""


def load(file: Path, folder: Path) -> None:
    """Every byte is verified before anything in `folder` changes. It overwrites no file of the user's."""
    project = Path(os.path.abspath(folder))
    with scratch.ending_cleanly(project):
        archive = Archive(file)
        python = platforms.python_for(archive.index["platform"])
        _refuse_unfit(project)
        store = project / FOLDER / archive.index["stack"]
        with scratch.folder(store.with_name(".loading")) as work:
            before = _files_of(store)
            _unpack(archive, work / "new", store, before)
            (project / FOLDER.parent / ".gitignore").write_text("*\n")
            notes = [*_place_project(archive.files, work / "new", project, before)]
            for name in archive.index["folders"]:
                (project / name.removeprefix(_PROJECT)).mkdir(parents=True, exist_ok=True)
            (work / "new" / INDEX).write_bytes(archive.index_text)
            if store.exists():
                store.rename(work / "old")
            (work / "new").rename(store)
            notes += _set_up_tools(project / ".venv", store, archive.files, python)
    index = archive.index
    print(f"Loaded the stack {index['stack']} of {index['project']}. Checksum: {archive.checksum}")
    for note in [*notes, *index["notes"]]:
        print(f"- {note}")
    print(f"\nTo bring it up:\n\n{toolchain.first_commands(folder, index['stack'])}")


def _refuse_unfit(project: Path) -> None:
    if project.exists() and not project.is_dir():
        raise refusal("", f"{project} is not a folder.", "Name a new folder, or the project's.")
    if project.resolve() == Path.home().resolve():
        raise refusal("", "The home folder itself would become the project.", "Name a new folder as DIR.")
    venv = project / ".venv"
    if os.path.lexists(venv) and not (venv / _MARK).exists() and not (venv / "bin" / "trainup").exists():
        remedy = "Move it away, or name a new folder."
        raise refusal("", f"{venv} is a virtualenv of your own, with no trainup.", remedy)


def _files_of(store: Path) -> Files:
    with suppress(OSError, ValueError, KeyError):
        files: Files = json.loads((store / INDEX).read_bytes())["files"]
        return files
    return {}


def _unpack(archive: Archive, place: Path, store: Path, before: Files) -> None:
    """What an earlier bundle has brought already takes no more room."""
    same = {name for name, entry in archive.files.items() if before.get(name) == entry and _is(store / name, entry)}
    new = sum(entry["size"] for name, entry in archive.files.items() if name not in same)
    installed = _GROWTH * sum(archive.sizes_in(OWN_WHEELS).values()) + sum(archive.sizes_in("plugins/").values())
    require_room(place, new + installed, "Loading the bundle")
    place.mkdir()
    with progress.counted("Verifying and unpacking", archive.size) as advance:
        for name, entry in archive.files.items():
            (place / name).parent.mkdir(parents=True, exist_ok=True)
            kept = name in same and _linked(store / name, place / name)
            mode = 0o777 if entry["executable"] else 0o666
            with open(os.open(os.devnull if kept else place / name, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
                file.writelines(archive.content(name, advance))


def _is(path: Path, entry: Mapping[str, Any] | None) -> bool:
    if not entry or not path.is_file():
        return False
    return bool(path.stat().st_size == entry["size"] and digest_of(path) == entry["sha256"])


def _linked(source: Path, link: Path) -> bool:
    with suppress(OSError):
        os.link(source, link)
        return True
    return False


def _place_project(files: Files, unpacked: Path, project: Path, before: Files) -> Iterator[str]:
    """A file that an earlier bundle brought, and that nobody has touched since, is replaced or removed."""
    earlier = [_files_of(store) for store in (project / FOLDER).glob("[!.]*")]
    for name in sorted({*files, *before}):
        if not name.startswith(_PROJECT):
            continue
        path = project / name.removeprefix(_PROJECT)
        if name not in files:
            if _is(path, before[name]):
                path.unlink()
        elif not os.path.lexists(path) or any(_is(path, each.get(name)) for each in earlier):
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(unpacked / name, path)
        elif _is(path, files[name]):
            (unpacked / name).unlink()
        elif files[name] != before.get(name):
            yield f"{path.relative_to(project)} was kept as it is here. The bundle's is in {FOLDER}/*/{_PROJECT}."


def _set_up_tools(venv: Path, store: Path, files: Files, python: str) -> Iterator[str]:
    """The virtualenv, its `pulumi`, the plugins and the other programs. Yields what the user should know."""
    _install_plugins(store / "plugins")
    ours = not venv.exists() or (venv / _MARK).exists()
    if ours:
        _make_virtualenv(venv, store, files, python)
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


def _make_virtualenv(venv: Path, store: Path, files: Files, python: str) -> None:
    """pip runs from its own wheel, since Debian's Python has no ensurepip."""
    python = os.path.realpath(python)
    wheels = {name: each for name, each in files.items() if name.startswith(OWN_WHEELS)}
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
    failure, remedy = "trainup could not be installed", "Mend that, and load the bundle again."
    run = partial(output_of, failure=failure, remedy=remedy, env={**os.environ, "PIP_CONFIG_FILE": os.devnull})
    with progress.filling("Installing trainup", venv):
        run([python, "-I", "-m", "venv", "--without-pip", venv])
        run([venv / "bin" / "python", "-I", pip / "pip", *install, "--ignore-installed", "--no-compile", *paths])
    (venv / _MARK).write_text(digest)


def write_loader(path: Path) -> None:
    """The small program inside each bundle that loads it where there is nothing but Python."""
    library = Path(__file__).parents[1]
    files = {f"trainup_loader/{package}__init__.py": b"" for package in ("", "bundle/", "node/", "project/", "spec/")}
    files |= {f"trainup_loader/{name}.py": (library / f"{name}.py").read_bytes() for name in _LOADER_MODULES}
    path.write_bytes(zipped(files, _LOADER_MAIN))


def main() -> None:
    parser = argparse.ArgumentParser(description="Verify a trainup bundle, and set up its project with no network.")
    parser.add_argument("file", metavar="FILE", type=Path, help="the bundle")
    parser.add_argument("folder", metavar="DIR", type=Path, help="the project's folder; it is made if need be")
    arguments = parser.parse_args()
    try:
        load(arguments.file, arguments.folder)
    except Refusal as refused:
        print(refused, file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
