"""Notes which of its shipped files a run uses.

The kernel tells what any program opens. It cannot tell what a program has looked for in vain, nor a glob from the
listing that Python makes for an import. So each of the job's Pythons adds its own account: see workers/hooks.py.
"""

from __future__ import annotations

import json
import os
import posixpath
import threading
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from ... import store, walking
from ...errors import DamagedError
from ...protocol import Json
from ...usage import Usage, all_folders_of
from ..context import NodeContext
from ..output.writer import Masker
from . import inotify

_NOTE = ".trainup-used-"
_OF_FOLDERS = inotify.OPENED | inotify.MOVED_AWAY


class FileUse:
    """Make it once the code is in place, and before any of the job's processes starts."""

    def __init__(self, context: NodeContext, masker: Masker, is_resumed: bool) -> None:
        self.versions: Json = {}
        self.packed = self.problem = ""
        self._request, self._masker, self._notes = context.request, masker, context.execution
        # In the working folder, since what an earlier attempt or a resumed execution has made there still counts.
        self._file = Path(self._request.cwd, f"{_NOTE}{self._request.ranks[0]}.json")
        self._earlier = Usage()
        self._shipped: set[str] = set()
        self._opened: set[str] = set()
        self._listed: set[str] = set()
        self._noted: dict[str, set[str]] = {}
        self._read = self._size = 0
        self._is_ours = self._is_heard = False
        self._turn = threading.Lock()
        self._kernel: inotify.Inotify | None = None
        try:
            self._recall(is_resumed)
            self._watch()
        except (OSError, DamagedError) as error:
            self._give_up(getattr(error, "strerror", None) or str(error))
        self.update()

    def _recall(self, is_resumed: bool) -> None:
        """Other nodes' notes only from an earlier execution: before its Python starts, a node's note says too much."""
        present = walking.entries(self._request.cwd) if is_resumed else []
        files = {self._file, *(Path(each) for each in present if fnmatchcase(each.name, f"{_NOTE}*.json"))}
        notes = [note for file in files if (note := store.read(file, "usage", "problem"))]
        self._earlier = Usage.unpacked(note["usage"] for note in notes)
        self.problem = max((note["problem"] for note in notes), default="")
        if is_resumed and not notes:
            self._give_up("it went on in folders of which that is not known")

    def _watch(self) -> None:
        top = self._request.cwd
        manifest = os.path.join(top, walking.MANIFEST)
        self._shipped = set(store.read(Path(manifest)).get("files", {}))
        if not self._shipped:
            return
        self._kernel, folders = inotify.Inotify(), all_folders_of(self._shipped)
        present = (each for each in folders if os.path.isdir(os.path.join(top, each)))
        self._folders = {self._kernel.watch(os.path.join(top, each), _OF_FOLDERS): each for each in present}
        self._manifest = self._kernel.watch(manifest, inotify.OPENED | inotify.CLOSED)
        open(manifest, "rb").close()
        self.listen()
        if not self._is_heard:
            self._give_up("its file system does not say which files are opened")

    def _give_up(self, why: str) -> None:
        self.problem = self.problem or why.rstrip(".")
        self._earlier.trees.add("")

    def listen(self) -> None:
        """Often, since the kernel's queue is short."""
        with self._turn:
            for watch, mask, name in set(self._sifted()):
                path = posixpath.join(self._folders.get(watch, ""), name)
                if mask & (inotify.OVERFLOW | inotify.UNMOUNTED):
                    self._give_up("files were opened faster than they could be noted, or its folder was unmounted")
                elif mask == inotify.OPENED | inotify.IS_FOLDER and not name:
                    self._listed.add(self._folders[watch])
                elif path in self._shipped:
                    self._opened.add(path)

    def _sifted(self) -> list[tuple[int, int, str]]:
        """Without trainup's own listings."""
        events = []
        for watch, mask, name in self._kernel.events() if self._kernel else ():
            if watch == self._manifest:
                self._is_ours, self._is_heard = bool(mask & inotify.OPENED), True
            elif not (self._is_ours and mask & inotify.IS_FOLDER):
                events.append((watch, mask, name))
        return events

    def update(self) -> None:
        # In this order: Python notes a file before it opens it.
        self.listen()
        with self._turn:
            opened, listed = set(self._opened), set(self._listed)
        self._read_notes()
        size = 1 + sum(map(len, [opened, listed, self._earlier.trees, *self._noted.values()]))
        if size != self._size:
            usage = self._usage(opened, listed)
            self._size, self.packed = size, usage.packed()
            self._earlier.trees |= usage.trees  # which packing may have added
            with suppress(OSError):
                store.write(self._file, {"usage": self.packed, "problem": self.problem})

    def _read_notes(self) -> None:
        with suppress(FileNotFoundError), self._notes.file_notes.open("rb") as file:
            file.seek(self._read)
            for line in (each for each in file if each.endswith(b"\n")):
                self._read += len(line)
                try:
                    kind, name = json.loads(line)
                except ValueError:
                    self._give_up("its notes are damaged, as by a full disk")
                    continue
                if kind in ("python", "torch"):
                    self.versions.setdefault(kind, name)
                elif self._masker.mask(os.fsencode(name)) != os.fsencode(name):
                    self._noted.setdefault("trees", set()).add("")
                else:
                    self._noted.setdefault(kind, set()).add(name)

    def _usage(self, opened: set[str], listed: set[str]) -> Usage:
        looked_up, imported = (self._noted.get(kind, set()) for kind in ("path", "import"))
        explained = {posixpath.dirname(name) for name in imported}
        if self._request.shared_output and not self._request.makes_links:
            # A share's server lists a folder whenever one of its clients looks for a file there, and opens those in it.
            explained |= all_folders_of(looked_up | imported | opened)
            explained |= {folder for folder in listed if posixpath.dirname(folder) in explained}
        by_python = self._noted.get("open", set())
        usage = Usage(
            opened=opened | (by_python & self._shipped),
            opened_outside=opened - by_python,
            looked_up=(looked_up | (by_python - self._shipped)) - opened,
            imported=set(imported),
            listed=(listed - explained) | self._noted.get("list", set()),
            maybe_listed=listed & explained,
            trees=set(self._noted.get("trees", ())),
        )
        usage.add(self._earlier)
        return usage
