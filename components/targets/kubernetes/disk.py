"""The files on a claim, through a helper pod."""

import base64
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...node.walking import MANIFEST
from ..disks import MAX_FILES, Disk, File, Piece
from .helper import Helper
from .scripts import script

# Arguments travel in a URL.
_AT_ONCE = 300
_STAT = rb"([0-9a-f]+) (\d+) (-?\d+) \S+ [\d:]+\.?(\d*) \S+ "
_ENTRY = re.compile(_STAT + rb"(.*?)\n(?=" + _STAT + rb"[./]|\Z)", re.DOTALL)


def _files(listed: bytes) -> Iterator[File]:
    for mode, size, seconds, fraction, name, *_ in _ENTRY.findall(listed):
        changed_at = int(seconds) * 10**9 + int(fraction.ljust(9, b"0"))
        yield File(os.fsdecode(name).removeprefix("./"), int(mode, 16), int(size), changed_at)


@dataclass(frozen=True)
class ClaimDisk(Disk):
    helper: Helper

    def _each(self, verb: str, words: Sequence[str]) -> bytes:
        batches = (words[start : start + _AT_ONCE] for start in range(0, len(words), _AT_ONCE))
        return b"".join(self.helper.run(*script("disk"), verb, *batch) for batch in batches)

    def walk(self, folder: str) -> list[File] | None:
        listed = self._each("walk", [folder, MANIFEST])
        return None if listed == b"none\n" else list(_files(listed))[: MAX_FILES + 1]

    def stamps(self, paths: Sequence[str]) -> dict[str, list[int]]:
        return {each.name: each.stamp for each in _files(self._each("stamps", paths))}

    def read(self, pieces: Sequence[Piece]) -> list[bytes]:
        encoded = self._each("read", [str(word) for piece in pieces for word in piece])
        return [base64.b64decode(each) for _, each in zip(pieces, encoded.split(b".")[:-1], strict=True)]

    def digests(self, paths: Sequence[str]) -> dict[str, str]:
        return {path: line[:64] for path, line in zip(paths, self._texts("digests", paths), strict=True)}

    def targets(self, links: Sequence[str]) -> dict[str, str]:
        return dict(zip(links, self._texts("targets", links), strict=True))

    def sizes(self, paths: Sequence[str]) -> dict[str, int]:
        found = zip(paths, self._texts("sizes", paths), strict=True)
        return {path: int(said.split()[0]) << 10 for path, said in found if said}

    def remove(self, paths: Sequence[str]) -> None:
        self._each("remove", paths)

    def _texts(self, verb: str, paths: Sequence[str]) -> list[str]:
        return [os.fsdecode(each.removesuffix(b"\n")) for each in self._each(verb, paths).split(b"\0")[:-1]]
