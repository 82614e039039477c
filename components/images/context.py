"""A build's context: the files that .dockerignore leaves, their digest, and a copy to build from."""

import hashlib
import os
import posixpath
import re
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pathspec import PathSpec

MAX_FILES = 50_000
MAX_BYTES = 2 << 30
_PRIVATE_KEY = re.compile(rb"\s*-----BEGIN [A-Z ]*PRIVATE KEY")
_IGNORE_IT = "List it in .dockerignore."


class ContextError(Exception):
    def __init__(self, message: str, remedy: str = _IGNORE_IT) -> None:
        super().__init__(message)
        self.message, self.remedy = message, remedy


@dataclass(frozen=True)
class Context:
    folder: Path
    entries: Mapping[str, str]
    """What each path is: a folder, a link to somewhere, or a file with its digest. Folders come before their files."""

    def copy_to(self, destination: Path) -> None:
        """Docker builds from the copy, so an image holds what was hashed, whatever is edited meanwhile."""
        for name, described in self.entries.items():
            source, copy = self.folder / name, destination / name
            try:
                copy.parent.mkdir(parents=True, exist_ok=True)
                if described == "folder":
                    copy.mkdir()
                else:
                    shutil.copy2(source, copy, follow_symlinks=False)
                if _describe(copy, name) != described:
                    raise ContextError(f"holds {name}, which changed during this command.", "Try again.")
            except OSError as error:
                raise ContextError(f"holds {name}, which cannot be copied: {error.strerror}.", "Try again.") from None
        for name in self.entries:
            # The provider stops at a link that leads nowhere.
            if not (destination / name).exists():
                raise ContextError(f"holds {name}, a link to something that is missing or ignored.")


def read(folder: Path, dockerfile: Path, is_left_out: Callable[[Path], bool]) -> Context:
    """Raises ContextError. Sizes are added up before anything is read."""
    names, size = list[str](), 0
    try:
        for name, about in _walk(folder, "", _Ignored(_patterns(folder, dockerfile)), is_left_out):
            names.append(name)
            size += about.st_size
            if len(names) > MAX_FILES or size > MAX_BYTES:
                limit = f"{MAX_BYTES >> 30} GiB" if size > MAX_BYTES else f"{MAX_FILES:,} files"
                remedy = "List what the image does not need in .dockerignore, and put data on a volume."
                raise ContextError(f"holds more than {limit}, reached at {name}.", remedy)
        return Context(folder, {name: _describe(folder / name, name) for name in names})
    except OSError as error:
        raise ContextError(f"holds {error.filename}, which cannot be read: {error.strerror}.") from None


class _Ignored:
    """Unlike git's, Docker's patterns start at the top, and `!` can bring a file back from an ignored folder."""

    def __init__(self, patterns: list[tuple[bool, str]]) -> None:
        self._exceptions = [re.split(r"[*?\[\\]", pattern)[0] for keeps, pattern in patterns if keeps]
        lines = [("!/" if keeps else "/") + re.sub(r"\*\*(?=[^/])", "**/*", pattern) for keeps, pattern in patterns]
        try:
            self._spec = PathSpec.from_lines("gitignore", lines)
        except (ValueError, re.error) as error:
            raise ContextError(f"has a .dockerignore that cannot be read: {error}.", "Correct that line.") from None

    def __call__(self, name: str) -> bool:
        steps = name.split("/")
        found = [self._spec.check_file("/".join(steps[: count + 1])) for count in range(len(steps))]
        return bool(max(found, key=lambda each: -1 if each.index is None else each.index).include)

    def has_exceptions_in(self, folder: str) -> bool:
        return any(start.startswith(f"{folder}/") or folder.startswith(start) for start in self._exceptions)


def _patterns(folder: Path, dockerfile: Path) -> list[tuple[bool, str]]:
    file = next(filter(Path.is_file, (Path(f"{dockerfile}.dockerignore"), folder / ".dockerignore")), None)
    lines = file.read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines() if file else []
    written = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
    found = [(line[0] == "!", posixpath.normpath(line.removeprefix("!").strip()).lstrip("/")) for line in written]
    return [(keeps, pattern) for keeps, pattern in found if pattern not in ("", ".")]


def _walk(
    folder: Path, prefix: str, ignored: _Ignored, is_left_out: Callable[[Path], bool]
) -> Iterator[tuple[str, os.stat_result]]:
    for path in sorted(folder.iterdir()):
        name = prefix + path.name
        # Its effect counts, not its text; and in the copy Docker would apply it a second time.
        if name == ".dockerignore" or is_left_out(path):
            continue
        about, wanted = path.lstat(), not ignored(name)
        is_folder = stat.S_ISDIR(about.st_mode)
        if wanted and (is_folder or stat.S_ISREG(about.st_mode) or stat.S_ISLNK(about.st_mode)):
            yield name, about
        if is_folder and (wanted or ignored.has_exceptions_in(name)):
            yield from _walk(path, f"{name}/", ignored, is_left_out)


def _describe(path: Path, name: str) -> str:
    mode = path.lstat().st_mode
    if stat.S_ISDIR(mode):
        return "folder"
    if stat.S_ISLNK(mode):
        return f"link {os.readlink(path)}"
    with path.open("rb") as file:
        if _PRIVATE_KEY.match(file.read(100)):
            raise ContextError(f"holds the private key {name}, which anyone who has the image could read.")
        file.seek(0)
        return f"{'program' if mode & stat.S_IXUSR else 'file'} {hashlib.file_digest(file, 'sha256').hexdigest()}"
