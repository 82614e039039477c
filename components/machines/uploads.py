"""Sends files to a host, and only those that it lacks."""

import json
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ..cache import cache_folder
from ..node.provision import files, system
from ..node.provision.system import Json
from ..runs import volume_files
from .errors import HostError
from .reach import Remote

MAX_FILES = 200_000


@dataclass(frozen=True)
class LocalFile:
    path: Path
    digest: str
    size: int
    executable: bool


@dataclass(frozen=True)
class Upload:
    """A file or folder of ours, under the names that its files get on the volume."""

    name: str
    files: dict[str, LocalFile]

    @property
    def digests(self) -> dict[str, str]:
        return {name: file.digest for name, file in self.files.items()}


def scan(name: str, source: Path) -> Upload:
    """Digests are remembered with each file's size and times, so a data set is read only once."""
    memory = cache_folder() / "digests" / f"{system.fingerprint(str(source.absolute()))[:32]}.json"
    known: dict[str, list[object]] = {}
    with suppress(OSError, ValueError, KeyError):
        known = json.loads(memory.read_text())["format-1"]
    found, noted = {}, {}
    if name == "." and source.is_file():
        name = source.name
    try:
        for on_volume, path in _listed(name, source):
            about = path.stat()
            stamp = [about.st_size, about.st_mtime_ns, about.st_ctime_ns]
            relative = path.relative_to(source).as_posix()
            before = known.get(relative, [])
            digest = str(before[0]) if before[1:] == stamp else files.digest_of(path)
            noted[relative] = [digest, *stamp]
            executable = bool(about.st_mode & stat.S_IXUSR)
            found[on_volume] = LocalFile(path, digest, about.st_size, executable)
    except OSError as error:
        raise HostError(f"{error.filename} cannot be read: {error.strerror}.", "Correct the path.") from None
    if noted != known:
        with suppress(OSError):
            memory.parent.mkdir(parents=True, exist_ok=True)
            system.write_text(memory, json.dumps({"format-1": noted}), 0o600)
    return Upload(name, found)


def _listed(place: str, source: Path) -> list[tuple[str, Path]]:
    """Counted before any is read."""
    found = list(islice(volume_files.named(place, source), MAX_FILES + 1))
    if len(found) > MAX_FILES:
        raise HostError(f"{source} holds more than {MAX_FILES:,} files.", volume_files.TOO_MANY)
    return found


def compare(remote: Remote, root: str, upload: Upload) -> list[str]:
    """The files that an upload would replace."""
    with remote.apart() as call:
        names: list[str] = _missing(call, root, upload)["present"]
    return names


def _missing(call: Callable[..., Json], root: str, upload: Upload) -> Json:
    answer = call("missing-files", root=root, name=upload.name, wanted=upload.digests)
    if foreign := answer["foreign"]:
        more = f" and {len(foreign) - 1} more" if foreign[1:] else ""
        raise HostError(
            f"The upload would overwrite {root}/{foreign[0]}{more}, which trainup did not put there.",
            "Move that away, or choose another place under files.",
        )
    return answer


def send(remote: Remote, root: str, upload: Upload) -> None:
    place = {"root": root, "name": upload.name, "wanted": upload.digests}
    with remote.apart() as call:
        lacking = {name: upload.files[name] for name in _missing(call, root, upload)["names"]}
        listing = [[name, file.digest, file.size, file.executable] for name, file in lacking.items()]
        data = (chunk for file in lacking.values() for chunk in chunks(file))
        call("receive-files", data, files=listing, **place)


def chunks(file: LocalFile) -> Iterator[bytes]:
    left = file.size
    with open(file.path, "rb") as stream:
        while left:
            if not (chunk := stream.read(min(left, files.CHUNK))):
                raise HostError(f"{file.path} shrank while it was being sent.", "Try again.")
            left -= len(chunk)
            yield chunk
