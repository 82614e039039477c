"""A job's working folder: its code, its links, and whatever it has written among them. Nothing of the last is deleted.

A manifest in the folder tells the code from the rest, so that a resumed run gets new code beside its old checkpoints.
"""

from __future__ import annotations

import errno
import hashlib
import itertools
import os
import shutil
import threading
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Callable, Iterable, Iterator, Mapping

from .. import archives, store, walking
from ..errors import DamagedError, LaunchError
from ..protocol import Json, LaunchRequest
from ..system import digest_of, wait_until
from .context import NodeContext
from .preflight import findings

_CODE = walking.MANIFEST
LINKS = ".trainup-links.json"
_SHOWS_WITHIN = 3
_EMPTY = hashlib.sha256().hexdigest()


class Workdir:
    def __init__(self, path: str, say: Callable[[str], object]) -> None:
        self.path, self._say = Path(path), say
        self._folders = {self.path}

    def _manifest(self, name: str) -> Json:
        with suppress(DamagedError):
            return store.read(self.path / name)
        return {}

    def code_is_of(self) -> str | None:
        walking.entries(str(self.path))  # which refreshes a share's client
        return self._manifest(_CODE).get("execution")

    def put_code(self, archive: Path, execution: str) -> None:
        """A file that the user has not changed stays as the job has left it: it may be a checkpoint by now."""
        before, shipped = self._manifest(_CODE).get("files", {}), {}
        links = tuple(f"{name}/" for name in self._manifest(LINKS).get("links", {}))
        for name in before.keys() - {name for name, _, _ in _members(archive)} if before else ():
            self._remove_if_unchanged(name, before[name])
        top, made = f"{self.path}/", ""
        for name, executable, pieces in _members(archive):
            if links and f"{name}/".startswith(links):
                continue
            if (folder := name if pieces is None else name.rpartition("/")[0]) != made:
                self._make_folder(self.path / (made := folder))
            if pieces is None:
                continue
            mode = 0o755 if executable else 0o644
            # With one write, a kill leaves the file whole or empty.
            if isinstance(pieces, list) and name not in before:
                try:
                    shipped[name] = _create(top + name, mode, pieces)
                    continue
                except FileExistsError:
                    pass
            shipped[name] = self._update(self.path / name, mode, pieces, before.get(name))
        store.write(self.path / _CODE, {"execution": execution, "files": shipped})

    def _update(self, path: Path, mode: int, pieces: Iterable[bytes], before: str | None) -> str:
        draft = path.with_name(f".trainup-{os.urandom(4).hex()}")
        is_small = isinstance(pieces, list)
        digest = hashlib.sha256(b"".join(pieces)).hexdigest() if is_small else _create(str(draft), mode, pieces)
        if os.path.lexists(path):
            if digest == before or (found := _digest(path)) == digest:
                if os.access(path, os.X_OK) != (mode == 0o755):
                    with suppress(OSError):
                        path.chmod(mode)
                if not is_small:
                    draft.unlink()
                return digest
            if found != (before or _EMPTY):
                self._set_aside(path)
        if is_small:
            _create(str(draft), mode, pieces)
        draft.replace(path)
        return digest

    def put_links(self, links: Mapping[str, str]) -> None:
        """Before the code, which must never be written through an earlier link."""
        before, code = self._manifest(LINKS).get("links", {}), self._manifest(_CODE).get("files", {})
        for name in before:
            if (self.path / name).is_symlink():
                (self.path / name).unlink()
        for name in links:
            path = self.path / name
            for file in [each for each in code if f"{each}/".startswith(f"{name}/")]:
                self._remove_if_unchanged(file, code[file])
            self._make_folder(path.parent)
            if os.path.lexists(path):
                self._set_aside(path)
        if before or links:
            store.write(self.path / LINKS, {"links": dict(links)})
        for name, target in links.items():
            try:
                (self.path / name).symlink_to(os.path.expanduser(target))
            except OSError as error:
                raise LaunchError(
                    f"the link {name} cannot be made in {self.path}: {error.strerror}.",
                    "On an SMB share, links need the mount option mfsymlinks. Or give the script the path itself.",
                ) from None

    def _make_folder(self, folder: Path) -> None:
        if folder not in self._folders:
            self._make_folder(folder.parent)
            if folder.is_symlink() or folder.is_file():
                self._set_aside(folder)
            folder.mkdir(exist_ok=True)
            self._folders.add(folder)

    def _remove_if_unchanged(self, name: str, digest: str) -> None:
        path = self.path / name
        parents = [self.path / each for each in PurePosixPath(name).parents][:-1]
        if not any(each.is_symlink() for each in parents) and _digest(path) == digest:
            path.unlink()
            with suppress(OSError):
                for folder in parents:
                    folder.rmdir()
                    self._folders.discard(folder)

    def _set_aside(self, path: Path) -> None:
        name = path.relative_to(self.path)
        self._say(f"{name} was in the way of the new code or links. It is now {set_aside(path)}.")


def name_of(request: LaunchRequest) -> str:
    """Of the execution. Its number may be used again once its hosts have been abandoned."""
    return f"{request.run_id} {request.execution} {request.notes.launch_id}".rstrip()


def set_aside(path: Path) -> str:
    names = (f"{path}.kept-{count}" for count in itertools.count(1))
    os.rename(path, kept := next(name for name in names if not os.path.lexists(name)))
    return kept


def carry_over(source: str, destination: str) -> None:
    """Copy what an earlier execution has left elsewhere. Nothing is replaced, and its metrics are not this one's."""
    for folder, folders, files in os.walk(source):
        place = Path(destination, os.path.relpath(folder, source))
        place.mkdir(parents=True, exist_ok=True)
        for name in (*files, *(each for each in folders if os.path.islink(os.path.join(folder, each)))):
            if not os.path.lexists(place / name) and (folder, name) != (source, "metrics.json"):
                draft = place / f".trainup-{os.urandom(4).hex()}"
                shutil.copyfile(os.path.join(folder, name), draft, follow_symlinks=False)
                with suppress(OSError):  # scripts choose a checkpoint by its time, but not every share keeps it
                    shutil.copystat(os.path.join(folder, name), draft, follow_symlinks=False)
                draft.replace(place / name)


def _digest(path: Path) -> str | None:
    return digest_of(path) if path.is_file() and not path.is_symlink() else None


def _create(path: str, mode: int, pieces: Iterable[bytes]) -> str:
    """Returns the digest."""
    descriptor, digest = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), hashlib.sha256()
    try:
        for piece in pieces:
            digest.update(piece)
            while piece:
                piece = piece[os.write(descriptor, piece) :]
    except BaseException:
        os.unlink(path)
        raise
    finally:
        os.close(descriptor)
    return digest.hexdigest()


def _members(archive: Path) -> Iterator[tuple[str, bool, Iterable[bytes] | None]]:
    if archive.exists():
        with archive.open("rb") as file:
            yield from archives.members(file)


class Unpacking:
    """In a folder that all nodes share, node 0 does the work and the others only look."""

    def __init__(
        self, context: NodeContext, rank: int, say: Callable[[str], object], unpacked: Callable[[bool], None]
    ) -> None:
        self.is_done = rank != context.request.ranks[0]
        self.problem = ""
        self._context, self._request, self._unpacked = context, context.request, unpacked
        self._folder = Workdir(self._request.cwd, say)
        self._follows = rank != 0 and self._request.shared_output
        self._has_begun = self.is_done

    def step(self, node_0_is_done: bool) -> None:
        if not self._has_begun and (node_0_is_done or not self._follows):
            self._has_begun = True
            threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        try:
            is_resumed = self._unpack()
            self._check_links()
            self._unpacked(is_resumed)
            self.is_done = True
        except LaunchError as error:
            self._refuse(error.message, error.remedy)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                self._refuse(f"the disk of the output folder {self._request.output} is full.", findings.MAKE_ROOM)
            else:
                text = f"the working folder cannot be set up: {error.filename or self._request.cwd}: {error.strerror}."
                self._refuse(text, f"Let user {os.getuid()} write there.")

    def _refuse(self, text: str, remedy: str) -> None:
        self.problem = f"{findings.FAILED}\nOn {self._request.host}, {text}\n  {remedy}".rstrip()

    def _unpack(self) -> bool:
        """Return whether the code has gone into a folder in which an earlier execution has worked."""
        request, folder = self._request, self._folder
        execution = name_of(request)
        # If node 0's work never shows, the folder is not really shared, and this node needs its own.
        has_code = wait_until(lambda: folder.code_is_of() == execution, _SHOWS_WITHIN * self._follows, 0.1)
        for source, destination in request.carried.items() if self._follows or not has_code else ():
            carry_over(source, destination)
        is_resumed = not has_code and bool(request.carried or folder.code_is_of())
        if not has_code:
            if request.makes_links:
                folder.put_links(request.links)
            folder.put_code(self._context.execution.archive, execution)
        return is_resumed

    def _check_links(self) -> None:
        """Many scripts take a missing file for a choice of the user's."""
        for name, target in self._request.links.items():
            if target.startswith(f"{self._request.output}/"):
                # The job is yet to write it. A name with an ending is taken for a file's.
                if not os.path.exists(target):
                    os.makedirs(os.path.dirname(target) if os.path.splitext(target)[1] else target, exist_ok=True)
            elif not os.path.exists(self._folder.path / name):
                raise LaunchError(
                    f"the link {name} leads to {target}, which is not there.",
                    "Correct the job's links. A container sees only the volumes and what else is mounted in it.",
                )
