"""A folder's code, frozen in memory, so that what runs is what was hashed."""

import gzip
import hashlib
import io
import os
import tarfile
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .code_files import CodeError, CodeFile, walk

MAX_BYTES = 256 << 20
MAX_FILES = 50_000
_SLIMMING = "List what is not code in .gitignore, put data on a volume, or name a smaller folder as code."


@dataclass(frozen=True)
class Entry:
    content: bytes
    executable: bool


@dataclass(frozen=True)
class Snapshot:
    files: dict[str, Entry]
    """By path from the folder, sorted."""

    @cached_property
    def digests(self) -> dict[str, str]:
        return {name: hashlib.sha256(entry.content).hexdigest() for name, entry in self.files.items()}

    @cached_property
    def digest(self) -> str:
        lines = (f"{name}\0{entry.executable:d}{self.digests[name]}\0" for name, entry in self.files.items())
        return hashlib.sha256(os.fsencode("".join(lines))).hexdigest()

    @cached_property
    def archive(self) -> bytes:
        """A tar.gz whose bytes depend on nothing but the files."""
        packed = io.BytesIO()
        with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=3, mtime=0) as stream:
            with tarfile.open(fileobj=stream, mode="w|") as archive:
                for name, entry in self.files.items():
                    member = tarfile.TarInfo(name)
                    member.size = len(entry.content)
                    member.mode = 0o755 if entry.executable else 0o644
                    archive.addfile(member, io.BytesIO(entry.content))
        return packed.getvalue()


def take(folder: Path, project: Path, excluded: Collection[Path] = ()) -> Snapshot:
    """Raises CodeError. Sizes are added up before anything is read."""
    found: list[CodeFile] = []
    size = 0
    for file in walk(folder, project, excluded):
        found.append(file)
        size += file.size
        if len(found) > MAX_FILES:
            most = _top((each.name, 1) for each in found)
            raise CodeError(f"holds more than {MAX_FILES:,} files, most of them in {most}.", _SLIMMING)
        if size > MAX_BYTES:
            most = _top((each.name, each.size) for each in found)
            raise CodeError(f"holds more than {MAX_BYTES >> 20} MiB, most of it in {most}.", _SLIMMING)
    return Snapshot({file.name: Entry(file.read(), file.executable) for file in sorted(found)})


def _top(weights: Iterable[tuple[str, int]]) -> str:
    totals: Counter[str] = Counter()
    for name, weight in weights:
        totals[name.partition("/")[0]] += weight
    return totals.most_common(1)[0][0]
