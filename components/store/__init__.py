"""A project's store: where its state and its local runs really are. `.trainup` in the project holds links to them.

It lies outside the project, so that `git clean` deletes no work and `mv` pulls no folder from under a running job.
"""

import hashlib
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from ..folders import locked
from ..spec.problems import refusal
from .copies import copy
from .files import ABOUT, STATE, read, write

FOLDER = ".trainup"
_POINTER = f"{FOLDER}/.store"


def project_file(start: Path) -> Path | None:
    """The Pulumi.yaml in or above a folder."""
    files = (folder / f"Pulumi.{suffix}" for folder in (start, *start.parents) for suffix in ("yaml", "yml", "json"))
    return next(filter(Path.is_file, files), None)


def find(project: Path) -> Path | None:
    """A project that was moved keeps its store, and one that was copied gets a copy of it. Links are mended."""
    project = project.resolve()
    named = _named_in(project)
    if (store := _own(project, named)) is None and named:
        with locked((project / FOLDER).resolve(), wait=True):
            store = _own(project, named) or _taken_from(named, project)
    if store:
        with suppress(OSError):  # A project that cannot be written to can still be looked at.
            _attach(project, store)
    elif (state := project / FOLDER / STATE).is_symlink() and not state.exists():
        raise refusal(
            "",
            f"This project's state and local runs were in {state.readlink().parent}, which is not there.",
            f"Copy that folder from the machine that the project came from. To start afresh, delete {state.parent}.",
        )
    return store


def create(project: Path) -> Path:
    """Unless there is one. What the project has in `.trainup` is moved there."""
    project = project.resolve()
    if store := find(project):
        return store
    hide_from_git(project / FOLDER)
    with locked((project / FOLDER).resolve(), wait=True):
        if store := _own(project, None):
            return store
        store = _new_place(project)
        store.mkdir(parents=True, exist_ok=True)
        _attach(project, store)
        for stack in (project / FOLDER).glob("[!.]*/[!.]*/"):
            keep(project, stack)
    return store


def keep(project: Path, path: Path) -> None:
    """Make a folder of the project a link into the store. One that the user has put on another disk stays there."""
    store, project = create(project), project.resolve()
    if (place := _place_for(project, store, path)) is None or (place.exists() and path.exists()):
        return
    name = str(path.resolve().relative_to(project))
    place.parent.mkdir(parents=True, exist_ok=True)
    about = read(store / ABOUT)
    if path.exists():
        path.resolve().rename(place)
    _link(project / name, place)
    write(store / ABOUT, {**about, "links": {**about["links"], name: str(place.relative_to(store))}})


def place_of(project: Path, path: Path) -> Path:
    """Where a folder is, or will be once it is kept."""
    if (store := find(project)) is None:
        return path
    if path.resolve().is_relative_to(store):
        return path.resolve()
    return path if path.exists() else _place_for(project.resolve(), store, path) or path


def owner(store: Path | None) -> str:
    """Tells the stacks in this store from those in any other."""
    return str(read(store / ABOUT)["owner"]) if store else ""


def hide_from_git(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # A full disk leaves it empty.
    if not (file := folder / ".gitignore").exists() or not file.stat().st_size:
        file.write_text("*\n")


def _place_for(project: Path, store: Path, path: Path) -> Path | None:
    real = path.resolve()
    if real.is_relative_to(store) or not real.is_relative_to(project) or _disk(real) != _disk(project):
        return None
    if real.exists() and _disk(real) != _disk(store):
        return None
    name = real.relative_to(project)
    return store / (name.relative_to(FOLDER) if name.is_relative_to(FOLDER) else ".work" / name)


def _disk(path: Path) -> int:
    return next(each for each in (path, *path.parents) if each.exists()).stat().st_dev


def _homes(project: Path) -> Iterator[Path]:
    """Only on the project's own disk: the user chose that one for its room, and a container's home does not last."""
    top = next((each for each in (project, *project.parents) if (each / ".git").exists()), project)
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    for home in (data / "trainup", top.parent / ".trainup-data", top / ".git/trainup", project / FOLDER / ".data"):
        present = next(each for each in (home, *home.parents) if os.path.exists(each))
        is_fit = present.is_dir() and os.access(present, os.W_OK) and _disk(present) == _disk(project)
        if is_fit and (home.parent.name != ".git" or home.parent.is_dir()):
            yield home.resolve()


def _new_place(project: Path) -> Path:
    if (home := next(_homes(project), None)) is None:
        raise PermissionError(13, "Permission denied", str(project))
    return home / f"{project.name}-{os.urandom(3).hex()}"


def _birth(folder: Path) -> str:
    """A new folder often gets the inode of one that was just deleted. Python cannot ask Linux for this."""
    words = ["-f", "%FB"] if sys.platform == "darwin" else ["-c", "%.9W"]
    with suppress(OSError):
        return subprocess.run(["stat", *words, folder], capture_output=True, text=True).stdout.strip()
    return ""


def _named_in(project: Path) -> Path | None:
    with suppress(OSError):
        if (written := Path(os.fsdecode((project / _POINTER).read_bytes()))).name:
            # It may have moved along with the project.
            places = (written, *(home / written.name for home in _homes(project)))
            return next((place.resolve() for place in places if place.is_dir()), None)
    return None


def _own(project: Path, named: Path | None) -> Path | None:
    """The store that belongs to this very folder, by whatever name that is reached."""
    inode = project.stat().st_ino
    if named and (about := read(named / ABOUT)).get("inode") == inode and about["path"] == str(project):
        return named
    for store in [*filter(None, [named]), *(each for home in _homes(project) for each in sorted(home.glob("*/")))]:
        about = read(store / ABOUT)
        is_born_alike = about.get("inode") == inode and about["born"] == _birth(project)
        # Where the file system keeps no time of birth, it takes a further sign.
        if is_born_alike and (about["born"].strip("0.") or store == named or about["path"] == str(project)):
            return store.resolve()
    return None


def _taken_from(store: Path, project: Path) -> Path:
    """For a project that names a store which is another folder's."""
    if (original := _original(store, project)) is None:
        if _disk(store) != _disk(project):
            # It has come from another disk. This is how the store is found once `git clean` has taken its name.
            with suppress(OSError, StopIteration):
                (home := next(_homes(project))).mkdir(parents=True, exist_ok=True)
                (home / store.name).symlink_to(store)
        return store
    fresh = _new_place(project)
    copy(store, fresh, original)
    write(fresh / ABOUT, {"links": read(store / ABOUT)["links"]})
    _attach(project, fresh)
    return fresh


def _original(store: Path, project: Path) -> Path | None:
    """None if this is the project itself: restored in its place, moved to another disk, or brought with its store."""
    about = read(store / ABOUT)
    was = Path(about.get("path", project))
    with suppress(OSError):
        renamed = (each for each in was.parent.iterdir() if each.lstat().st_ino == about.get("inode"))
        for other in (each for each in chain([was], renamed) if each.is_dir() and not each.samefile(project)):
            if store in (_named_in(other), _own(other, None)):
                return other
    # A move on one disk would have kept the inode, so the original may be anywhere.
    came_along = store.stat().st_ino != about.get("ownInode")
    return was if was != project and _disk(store) == _disk(project) and not came_along else None


def _attach(project: Path, store: Path) -> None:
    about, inode = read(store / ABOUT), project.stat().st_ino
    if (about.get("path"), about.get("inode")) != (str(project), inode):
        name = f"{project} on {socket.gethostname()} ({hashlib.sha256(os.fsencode(store)).hexdigest()[:6]})"
        about = {"links": {}, "owner": name, **about, "path": str(project), "inode": inode}
        write(store / ABOUT, {**about, "born": _birth(project), "ownInode": store.stat().st_ino})
    if _named_in(project) != store:
        hide_from_git(project / FOLDER)
        (project / _POINTER).write_bytes(os.fsencode(store))
    for name, place in about["links"].items():
        _link(project / name, store / place)


def _link(link: Path, place: Path) -> None:
    place.mkdir(parents=True, exist_ok=True)
    if link.is_symlink() and link.readlink() != place:
        link.unlink()
    elif link.is_dir() and not link.is_symlink():
        # A job that knows its output by this path has made it anew while the link was gone.
        kept = link.rename(link.with_name(f"{link.name}.kept-{os.urandom(3).hex()}"))
        for file in [each for each in kept.glob("outputs/**/*") if not each.is_dir()]:
            os.renames(file, place / file.relative_to(kept))
    if not os.path.lexists(link):
        if not link.parent.exists():
            hide_from_git(link.parent)
        with suppress(FileExistsError):
            link.symlink_to(place)
