"""The format: a plain tar of an index, its checksum, and the files that it lists. Nothing is held in memory."""

import hashlib
import json
import os
import re
import shlex
import shutil
import tarfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from ..node.errors import size
from ..node.system import digest_of
from ..offline import INDEX
from ..spec.problems import Refusal, refusal
from . import progress

FORMAT = 1
CHECKSUM = "bundle.sha256"
LOADER = "load.pyz"
MAX_INDEX_BYTES = 128 << 20
_CHUNK = 1 << 20
_END = bytes(2 * tarfile.BLOCKSIZE)
_FOLDERS = ("built", "images", "manifests", "packages", "plugins", "programs", "project", "wheels")
_TEXTS = ("trainup", "project", "stack", "created")
_PLATFORM = ("system", "machine", "python", "glibc")
_HEADINGS = {
    "programs": "Programs",
    "plugins": "Plugins",
    "wheels/trainup": "trainup's wheels",
    "manifests": "Manifests",
    "packages": "The hosts' packages",
    "wheels/hosts": "The hosts' wheels",
    "built": "Built images",
    "project": "The project",
}

Index = dict[str, Any]
Files = Mapping[str, Mapping[str, Any]]


def loading_command(file: str) -> str:
    return f"tar -xf {shlex.quote(file)} {LOADER} && python3 {LOADER} {shlex.quote(file)} DIR"


def require_room(folder: Path, needed: int, purpose: str) -> None:
    there = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if (free := shutil.disk_usage(there).free) < needed:
        message = f"{purpose} takes {size(needed)}, and the disk of {there} has {size(free)} free."
        raise refusal("", message, "Make room, or name a place on another disk.")


def write(path: Path, about: Index, sources: Mapping[str, Path], scratch: Path) -> None:
    """Sources under `scratch` are deleted as they go in, to spare the disk."""
    names = sorted(sources, key=lambda name: (name != LOADER, name))
    sizes = {name: sources[name].stat().st_size for name in names}
    staged = [sizes[name] for name in names if sources[name].is_relative_to(scratch)]
    total = sum(sizes.values())
    require_room(path.parent, total - sum(staged) + max(staged, default=0), "Finishing the bundle")
    files = {}
    with progress.counted("Checksums", total) as advance:
        for name in names:
            executable = bool(sources[name].stat().st_mode & 0o100)
            files[name] = {"size": sizes[name], "sha256": digest_of(sources[name]), "executable": executable}
            advance(sizes[name])
    index = json.dumps({"format": FORMAT, **about, "files": files}, indent=1).encode()
    if len(index) > MAX_INDEX_BYTES:
        raise refusal("", f"{len(files):,} files are too many for a bundle.", "Pack the volumes' files into archives.")
    checksum = hashlib.sha256(index).hexdigest()
    with path.open("wb") as archive, progress.counted("Writing", total) as advance:
        for name, content in (INDEX, index), (CHECKSUM, f"{checksum}  {INDEX}\n".encode()):
            _add(archive, name, len(content), False, [content])
        for name, entry in files.items():
            with sources[name].open("rb") as source:
                changed = refusal("", f"{sources[name]} changed while the bundle was written.", "Try again.")
                _add(archive, name, sizes[name], bool(entry["executable"]), _checked(source, entry, advance, changed))
            if sources[name].is_relative_to(scratch):
                sources[name].unlink()
        archive.write(_END)
        archive.flush()
        os.fsync(archive.fileno())


def _add(archive: BinaryIO, name: str, size: int, executable: bool, chunks: Iterable[bytes]) -> None:
    header = tarfile.TarInfo(name)
    header.size, header.mode = size, 0o755 if executable else 0o644
    archive.write(header.tobuf(tarfile.PAX_FORMAT))
    archive.writelines(chunks)
    archive.write(bytes(-size % tarfile.BLOCKSIZE))


def _checked(
    file: BinaryIO, entry: Mapping[str, Any], advance: Callable[[int], None], otherwise: Refusal
) -> Iterator[bytes]:
    digest, left = hashlib.sha256(), entry["size"]
    while left and (chunk := file.read(min(left, _CHUNK))):
        digest.update(chunk)
        left -= len(chunk)
        advance(len(chunk))
        yield chunk
    if digest.hexdigest() != entry["sha256"]:
        raise otherwise


class Archive:
    """Opening it checks the index, and that the tar holds just what that lists. `content` checks the bytes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            raise refusal("", f"{path} is not a file.", "Name the archive that `trainup bundle create` wrote.")
        with path.open("rb") as file:
            members = _members(file)
            if not (first := next(members, None)) or first.name != INDEX or first.size > MAX_INDEX_BYTES:
                remedy = "Name the archive as `trainup bundle create` wrote it: whole, and not compressed."
                raise refusal("", f"{path} is not a bundle, or its beginning is damaged.", remedy)
            text, second = _read(file, first), next(members, None)
            self.checksum = hashlib.sha256(text).hexdigest()
            if not second or _read(file, second)[:64] != self.checksum.encode():
                raise self._damaged("its index does not match its checksum")
            self.index, self.index_text = self._parsed(text), text
            self.files: Files = self.index["files"]
            self.size: int = sum(entry["size"] for entry in self.files.values())
            self._offsets = self._located(file, [first, second, *members])

    def sizes_in(self, top: str) -> dict[str, int]:
        """By path below `top`, which ends with a slash."""
        return {name.removeprefix(top): entry["size"] for name, entry in self.files.items() if name.startswith(top)}

    def summary(self) -> Iterator[str]:
        index, platform = self.index, self.index["platform"]
        yield f"The stack {index['stack']} of {index['project']}: {len(self.files):,} files, {size(self.size)}"
        yield f"Made {index['created']} by trainup {index['trainup']}, in format {index['format']}"
        hosts = f"; hosts with {', '.join(index['hosts'])}" if index["hosts"] else ""
        yield f"For {platform['system']} on {platform['machine']} with Python {platform['python']}{hosts}"
        yield f"Checksum: {self.checksum}"
        yield from (f"- {note}" for note in index["notes"])

    def details(self) -> Iterator[str]:
        for top, heading in _HEADINGS.items():
            if sizes := self.sizes_in(f"{top}/"):
                yield f"\n{heading}, {size(sum(sizes.values()))}"
                yield from (f"  {size(count):>10}  {name}" for name, count in sizes.items())
        if sizes := self.sizes_in("images/"):
            yield f"\nImages, {size(sum(sizes.values()))}"
            yield from (f"  {name}  {image['digest']}" for name, image in self.index["images"].items())

    def content(self, name: str, advance: Callable[[int], None]) -> Iterator[bytes]:
        """Raises after the last chunk if the file is damaged, so nothing may be used before then."""
        with self.path.open("rb") as file:
            file.seek(self._offsets[name])
            yield from _checked(file, self.files[name], advance, self._damaged(f"{name} does not match its checksum"))

    def verify(self) -> None:
        with progress.counted("Verifying", self.size) as advance:
            for name in self.files:
                for _ in self.content(name, advance):
                    pass

    def _damaged(self, how: str) -> Refusal:
        remedy = "Copy it again. If it came on a FAT32 disk, use another: those cut files off at 4 GiB."
        return refusal("", f"{self.path} is damaged: {how}.", remedy)

    def _parsed(self, text: bytes) -> Index:
        try:
            index: Index = json.loads(text)
            if index["format"] > FORMAT:
                message = f"{self.path} has format {index['format']}, and this trainup reads up to {FORMAT}."
                raise refusal("", message, f"Use the loader in it: {loading_command(str(self.path))}")
            if not _is_complete(index):
                raise ValueError
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise self._damaged("its index is not in the format") from None
        for name in [*index["files"], *index["folders"]]:
            steps = name.split("/")
            known = name == LOADER or (steps[0] in _FOLDERS and steps[1:])
            if not known or {"", ".", ".."} & set(steps) or "\0" in name:
                message = f"{self.path} holds the path {name!r}, which leads out of the bundle's folders."
                raise refusal("", message, "trainup did not write it. Make the bundle again.")
        return index

    def _located(self, file: BinaryIO, members: list[tarfile.TarInfo]) -> dict[str, int]:
        offsets: dict[str, int] = {}
        for member in members[2:]:
            listed = self.files.get(member.name)
            if not listed or not member.isreg() or member.size != listed["size"] or member.name in offsets:
                raise self._damaged(f"{member.name!r} is not what its index lists")
            offsets[member.name] = member.offset_data
        for member in members:
            # Bytes that no checksum covers: zeros up to the next block, and at the end.
            zeros = bytes(-member.size % tarfile.BLOCKSIZE) + (_END if member is members[-1] else b"")
            file.seek(member.offset_data + member.size)
            if file.read(len(zeros)) != zeros or file.tell() > self.path.stat().st_size:
                raise self._damaged(f"it breaks off at {member.name}")
        if missing := [name for name in self.files if name not in offsets]:
            raise self._damaged(f"it lacks {missing[0]}")
        return offsets


def _members(file: BinaryIO) -> Iterator[tarfile.TarInfo]:
    """Those up to the first header that cannot be read."""
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            yield from archive
    except (tarfile.TarError, ValueError):
        return


def _read(file: BinaryIO, member: tarfile.TarInfo) -> bytes:
    file.seek(member.offset_data)
    return file.read(min(member.size, MAX_INDEX_BYTES))


def _is_complete(index: Index) -> bool:
    files, kinds = index["files"], {"size": int, "sha256": str, "executable": bool}
    texts = [*(index[key] for key in _TEXTS), *(index["platform"][key] for key in _PLATFORM), *index["notes"]]
    texts += index["folders"]
    for_hosts = [paths for system in index["hosts"].values() for kind in system.values() for paths in kind.values()]
    return (
        all(isinstance(text, str) for text in texts)
        and re.fullmatch(r"\w[\w.-]*", index["stack"]) is not None
        and all(isinstance(entry[key], kind) for entry in files.values() for key, kind in kinds.items())
        and all(path in files for paths in for_hosts for path in paths)
        and all(f"images/blobs/{image['digest'].replace(':', '/')}" in files for image in index["images"].values())
    )
