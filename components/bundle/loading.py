"""Sets up the far side. The loader carries this too, so it and all that it imports use the standard library only."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..offline import FOLDER, INDEX
from ..project import toolchain
from ..spec.problems import refusal
from . import platforms, progress, scratch, tools
from .archive import Archive, Files, digest_of, require_room

_PROJECT = "project/"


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
            notes += tools.set_up(project / ".venv", store, archive.files, python)
    _report(archive, folder, notes)


def _refuse_unfit(project: Path) -> None:
    if project.exists() and not project.is_dir():
        raise refusal("", f"{project} is not a folder.", "Name a new folder, or the project's.")
    if project.resolve() == Path.home().resolve():
        raise refusal("", "The home folder itself would become the project.", "Name a new folder as DIR.")
    tools.refuse_foreign(project / ".venv")


def _files_of(store: Path) -> Files:
    with suppress(OSError, ValueError, KeyError):
        files: Files = json.loads((store / INDEX).read_bytes())["files"]
        return files
    return {}


def _unpack(archive: Archive, place: Path, store: Path, before: Files) -> None:
    """What an earlier bundle has brought already takes no more room."""
    same = {name for name, entry in archive.files.items() if before.get(name) == entry and _is(store / name, entry)}
    new = sum(entry["size"] for name, entry in archive.files.items() if name not in same)
    require_room(place, new + tools.room_for(archive.files), "Loading the bundle")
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


def _report(archive: Archive, folder: Path, notes: list[str]) -> None:
    index = archive.index
    print(f"Loaded the stack {index['stack']} of {index['project']}. Checksum: {archive.checksum}")
    for note in [*notes, *index["notes"]]:
        print(f"- {note}")
    print(f"\nTo bring it up:\n\n{toolchain.first_commands(folder, index['stack'])}")
