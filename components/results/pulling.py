"""Copies an execution's files into a folder here, and on a later call only those that have changed."""

import json
import os
import posixpath
import re
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..node.errors import size
from ..node.launch.workdir import LINKS, set_aside
from ..node.protocol import Json
from ..node.system import fingerprint
from ..node.walking import MANIFEST
from ..runs import snapshot
from ..runs.status import RunStatus
from ..spec.problems import refusal
from ..store import files as small_files
from ..targets.backend import Backend
from ..targets.disks import MAX_FILES, PIECE, Disk, File, Place

_LEDGER, _PARTS = ".trainup-pull.json", ".trainup-parts"
_SMALL_AT_ONCE = 200
_SETTLES_WITHIN = 2


@dataclass
class Pull:
    """A file is there whole or not at all. One that the user has changed here is left alone."""

    folder: Path
    say: Callable[[str], None]
    copied: int = 0
    copied_bytes: int = 0
    unchanged: int = 0
    unfinished: list[str] = field(default_factory=list)
    """Those that the run was writing."""
    edited: list[str] = field(default_factory=list)

    def run(self, backend: Backend, status: RunStatus) -> None:
        places = [each for each in backend.places(status) if each.kind in ("output", "cwd")]
        listings = [(each, _walk(each)) for each in places]
        self._is_going, self._listed_at = not status.ended, time.monotonic()
        code = snapshot.unpacked(backend.code(status))
        if not code and all(files is None for _, files in listings):
            raise refusal("", f"The folders of {status.name} cannot be found.", _where(status))
        self._begin(f"{backend.stack.home} {status.name} {status.run_id}")
        try:
            if code:
                for name in code.listing:
                    self._put_code(name, code.read(name), code.is_executable(name))
            for place, files in listings:
                if files is None:
                    self.say(f"{place.path} is not there. {_where(status)}")
                    continue
                prefix = f"node-{place.node}/" * bool(place.node) + place.kind
                self._fetch(place, prefix, list(_written(place, files, status, code)) if place.kind == "cwd" else files)
            if not listings:
                self.say(f"{status.name} has had no volume, so what it wrote is only in its pods.")
            if code is None and (status.origin is None or status.origin.code):
                self.say(f"The code of {status.name} has not been kept.")
        finally:
            small_files.write(self.folder / _LEDGER, {"of": self._of, "files": self._ledger})
        for part in (self.folder / _PARTS).glob("*"):
            part.unlink()
        (self.folder / _PARTS).rmdir()

    def _begin(self, of: str) -> None:
        ledger, is_new = small_files.read(self.folder / _LEDGER), not self.folder.exists()
        if ledger.get("of", of) != of:
            message = f"{self.folder} holds the files of another execution, {ledger['of'].rpartition(' ')[0]}."
            raise refusal("", message, "Name a new folder for each.")
        (self.folder / _PARTS).mkdir(parents=True, exist_ok=True)
        if is_new:
            (self.folder / ".gitignore").write_text("*\n")  # which also keeps it out of the next snapshot
        self._of = of
        self._ledger: dict[str, list[list[int]]] = ledger.get("files", {})  # each file's stamp there, and here
        small_files.write(self.folder / _LEDGER, {"of": of, "files": self._ledger})

    def _path(self, name: str) -> Path:
        path = self.folder / name
        if ".." in name.split("/") or not path.parent.resolve().is_relative_to(self.folder.resolve()):
            raise refusal("", f"{path} would be outside {self.folder}.", "Remove the link, or name a new folder.")
        return path

    def _is_due(self, name: str, stamp: list[int]) -> bool:
        """A copy has the time of its source, by which it is known even if a kill has cost the ledger."""
        if (here := _stamp(self._path(name))) is None:
            return True
        there, ours = self._ledger.get(name, [stamp, stamp])
        if here not in (ours, stamp):
            self.edited.append(name)
        elif there == stamp or here == stamp:
            self.unchanged += 1
            self._ledger[name] = [stamp, here]
        else:
            return True
        return False

    def _put_code(self, name: str, content: bytes, executable: bool) -> None:
        if (path := self._path(f"code/{name}")).is_file() and path.read_bytes() == content:
            self.unchanged += 1
        elif os.path.lexists(path):
            self.edited.append(f"code/{name}")
        else:
            (part := self.folder / _PARTS / "code").write_bytes(content)
            self._place(part, f"code/{name}", File(name, 0o100 * executable, len(content), 0))

    def _fetch(self, place: Place, prefix: str, files: Sequence[File]) -> None:
        due = [each for each in files if each.is_plain and self._is_due(f"{prefix}/{each.name}", each.stamp)]
        if due:
            self.say(f"Fetching {len(due):,} of the files in {prefix} ({size(sum(each.size for each in due))})")
        for batch in _batches(due):
            parts = [self._part(f"{prefix}/{each.name}", each) for each in batch]
            paths = [f"{place.path}/{each.name}" for each in batch]
            _download(place.disk, paths, parts, batch)
            if self._is_going and any(self._path(f"{prefix}/{each.name}").exists() for each in batch):
                time.sleep(max(0, self._listed_at + _SETTLES_WITHIN - time.monotonic()))
            now = place.disk.stamps(paths)
            for file, path, part in zip(batch, paths, parts, strict=True):
                if path in now:
                    self._take(part, f"{prefix}/{file.name}", file, is_still=now[path] == file.stamp)
        links = [f"{place.path}/{each.name}" for each in files if stat.S_ISLNK(each.mode)]
        for link, target in place.disk.targets(links).items():
            self._link(place.path, link, target, prefix)

    def _take(self, part: Path, name: str, file: File, *, is_still: bool) -> None:
        """Half of a checkpoint must not replace a whole one. A log only grows."""
        before = (_stamp(path := self._path(name)) or [0])[0]
        has_shrunk = file.size < before * (0.99 if before > 1 << 16 else 0.5)
        is_whole = is_still and not (has_shrunk and self._is_going)
        if is_whole and has_shrunk:
            self.say(f"{name} has become smaller. Your earlier copy is now {set_aside(path)}.")
        if is_whole or _begins_with(part, path):
            self._place(part, name, file)
        self.unfinished += [name] * (not is_whole)

    def _part(self, name: str, file: File) -> Path:
        """A part of another version is never continued."""
        return self.folder / _PARTS / fingerprint([name, file.stamp])[:32]

    def _place(self, part: Path, name: str, file: File) -> None:
        (path := self._path(name)).parent.mkdir(parents=True, exist_ok=True)
        mode = part.stat().st_mode
        part.chmod(mode | (mode & 0o444) >> 2 if file.mode & 0o100 else mode)
        if file.changed_at:
            os.utime(part, ns=(file.changed_at, file.changed_at))
        part.replace(path)
        self._ledger[name] = [file.stamp, _stamp(path) or []]
        self.copied, self.copied_bytes = self.copied + 1, self.copied_bytes + file.size

    def _link(self, top: str, link: str, target: str, prefix: str) -> None:
        """Such as last.ckpt. One that leads out of its folder would lead nowhere here."""
        if (whole := posixpath.normpath(posixpath.join(posixpath.dirname(link), target))).startswith(f"{top}/"):
            path = self._path(prefix + link.removeprefix(top))
            if path.is_symlink() or not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.unlink(missing_ok=True)
                path.symlink_to(posixpath.relpath(whole, posixpath.dirname(link)))


def _where(status: RunStatus) -> str:
    return f"Its output was in {status.output}. A volume that is no longer mounted is reached again after `pulumi up`."


def _walk(place: Place) -> list[File] | None:
    if len((files := place.disk.walk(place.path)) or ()) > MAX_FILES:
        raise refusal("", f"{place.path} holds more than {MAX_FILES:,} files.", "Copy what you need with rsync.")
    return files


def _written(place: Place, files: Sequence[File], status: RunStatus, code: snapshot.Snapshot | None) -> Iterator[File]:
    """Without what trainup put there. While a run goes on, opening a shipped file would count as its using it."""
    manifests = place.disk.read([(f"{place.path}/{name}", 0, 64 << 20) for name in (MANIFEST, LINKS)])
    shipped, linked = (_parsed(each) for each in manifests)
    digests, links = shipped.get("files", {}), linked.get("links", {})
    unpacked_at = next((each.changed_at for each in files if each.name == MANIFEST), 0)
    is_idle = status.ended and str(shipped.get("execution")).split()[:2] == [status.run_id, str(status.execution)]
    paths = [f"{place.path}/{each.name}" for each in files if each.name in digests and each.is_plain and is_idle]
    found = place.disk.digests(paths)
    for file in files:
        if file.name in links or re.search(r"(^|/)(\.trainup-|__pycache__/)", file.name):
            continue
        if file.name not in digests or not file.is_plain:
            yield file
        elif is_idle:
            yield from [file] * (found[f"{place.path}/{file.name}"] != digests[file.name])
        elif file.changed_at > unpacked_at or (
            code and file.name in code.listing and code.size_of(file.name) != file.size
        ):
            yield file


def _parsed(content: bytes) -> Json:
    with suppress(ValueError):
        return dict(json.loads(content))
    return {}


def _batches(files: Sequence[File]) -> Iterator[list[File]]:
    batch: list[File] = []
    for file in files:
        if batch and (len(batch) == _SMALL_AT_ONCE or sum(each.size for each in batch) + file.size > PIECE):
            yield batch
            batch = []
        batch.append(file)
    yield from [batch] * bool(batch)


def _download(disk: Disk, paths: Sequence[str], parts: Sequence[Path], files: Sequence[File]) -> None:
    """Until each part is whole, or its source has no more."""
    for part in parts:
        part.touch()
    while True:
        sizes = [part.stat().st_size for part in parts]
        wanted = [(path, at, min(PIECE, each.size - at)) for path, at, each in zip(paths, sizes, files, strict=True)]
        if not any(length for _, _, length in wanted) or not any(pieces := disk.read(wanted)):
            return
        for part, piece in zip(parts, pieces, strict=True):
            with part.open("ab") as file:
                file.write(piece)


def _begins_with(part: Path, earlier: Path) -> bool:
    with suppress(FileNotFoundError), part.open("rb") as new, earlier.open("rb") as old:
        return all(new.read(len(piece)) == piece for piece in iter(lambda: old.read(PIECE), b""))
    return True


def _stamp(path: Path) -> list[int] | None:
    with suppress(FileNotFoundError):
        return [(about := path.lstat()).st_size, about.st_mtime_ns]
    return None
