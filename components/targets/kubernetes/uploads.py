"""A volume's `files`: what they are on this machine, and their way onto the claim."""

import hashlib
import json
import os
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO

from ...runs import volume_files
from ...spec.kubernetes import Volume
from ...spec.problems import FROM_PROJECT, Problem
from .errors import KubernetesError
from .helper import ROOT, Helper
from .scripts import script
from .site import Site

MAX_FILES = 2_000_000
# Every `up` looks at every file, so large ones are told apart by size and time alone.
HASHED_BYTES = 4 << 20


def sources(site: Site, volume: Volume) -> dict[str, Path]:
    return {place: site.root / Path(source).expanduser() for place, source in volume.files.items()}


def validate(site: Site, name: str, volume: Volume) -> Iterator[Problem]:
    for place, source in sources(site, volume).items():
        if not os.path.exists(source):
            yield Problem(f"volumes.{name}.files.{place}", f"there is no {source}.", FROM_PROJECT)


def fingerprint(site: Site, volume_name: str, volume: Volume) -> str:
    if volume_name not in site.fingerprints:
        site.fingerprints[volume_name] = _fingerprint(f"volumes.{volume_name}.files", sources(site, volume))
    return site.fingerprints[volume_name]


def _fingerprint(path: str, files: Mapping[str, Path]) -> str:
    digest = hashlib.sha256()
    for name, file in _entries(path, files):
        try:
            facts = file.stat()
            with file.open("rb") as content:
                small = facts.st_size <= HASHED_BYTES
                mark = hashlib.sha256(content.read()).hexdigest() if small else facts.st_mtime_ns
        except OSError as error:
            raise _unreadable(path, error) from None
        digest.update(os.fsencode(f"{name}\0{facts.st_size}\0{mark}\0"))
    return digest.hexdigest()[:16]


def upload(helper: Helper, tag: str, path: str, files: Mapping[str, Path]) -> None:
    """Only files that this stack has copied there are replaced, and nothing is deleted."""
    ledger = f"{ROOT}/trainup/copied-{tag}.json"
    ours = set(json.loads(helper.run(*script("read"), ledger) or '{"files": []}')["files"])
    wanted = dict(_entries(path, files))
    if new := {name: file for name, file in wanted.items() if name not in ours}:
        _refuse_to_overwrite(helper, path, new)
    if known := wanted.keys() & ours:
        # A file keeps its time on the way, so one that is newer than the ledger has been written to on the volume.
        helper.feed(lambda stream: stream.write(_listed(known)), "xargs", "-0", *script("keep"), ledger)
    helper.write(ledger, json.dumps({"format": 1, "files": sorted(ours | new.keys())}).encode())

    def pack(stream: IO[bytes]) -> None:
        with tarfile.open(fileobj=stream, mode="w|", dereference=True, bufsize=1 << 20) as archive:
            for name, file in wanted.items():
                archive.add(file, name, filter=_readable_by_all)

    helper.feed(pack, "tar", "-x", "-o", "-f", "-", "-C", ROOT)


def _listed(names: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(f"{ROOT}/{name}\0") for name in names)


def _refuse_to_overwrite(helper: Helper, path: str, files: Mapping[str, Path]) -> None:
    names = _listed(files)
    found = os.fsdecode(helper.feed(lambda stream: stream.write(names), "xargs", "-0", *script("digests"))).split("\0")
    for theirs, place in zip(found[::2], found[1::2], strict=False):
        name = place.removeprefix(f"{ROOT}/")
        with files[name].open("rb") as content:
            if not theirs.startswith(hashlib.file_digest(content, "sha256").hexdigest()):
                message = f"the volume has another {name}, which this stack did not put there."
                raise KubernetesError(path, message, "Move that one away, or copy yours to another place.")


def _readable_by_all(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    # The job's image decides which user reads them.
    entry.mode = 0o755 if entry.mode & 0o100 else 0o644
    return entry


def _entries(path: str, files: Mapping[str, Path]) -> Iterator[tuple[str, Path]]:
    entries = (entry for place, source in sorted(files.items()) for entry in volume_files.named(place, source))
    try:
        for count, entry in enumerate(entries):
            if count == MAX_FILES:
                raise KubernetesError(path, f"more than {MAX_FILES:,} files.", volume_files.TOO_MANY)
            yield entry
    except OSError as error:
        raise _unreadable(path, error) from None


def _unreadable(path: str, error: OSError) -> KubernetesError:
    message = f"{error.filename} cannot be read: {error.strerror}."
    return KubernetesError(path, message, FROM_PROJECT)
