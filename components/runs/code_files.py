"""Which files of a folder are code, and why others are not."""

import os
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from .ignoring import OURS, Rules
from .links import Trail

MAX_FOLDERS = 50_000
_STATE = (".pulumi", ".trainup", ".trainup-data")
# Settings, bytecode, and what editors and tools leave beside the code while one works.
_CLUTTER = re.compile(
    r"Pulumi.*\.ya?ml|\.git|\.hg|\.svn|\.venv|__pycache__|.*\.py[co]|\.DS_Store"
    r"|\.(mypy|ruff|pytest)_cache|\.ipynb_checkpoints|\..*\.sw[a-p]|.*~|\.#.*|#.*#"
)


class CodeError(Exception):
    def __init__(self, message: str, remedy: str) -> None:
        super().__init__(message)
        self.message, self.remedy = message, remedy


class CodeFile(NamedTuple):
    name: str
    path: str
    size: int
    executable: bool

    def read(self) -> bytes | None:
        """None if it has gone since, as an editor's or a build's temporary file does."""
        with _explained(), suppress(FileNotFoundError):
            return Path(self.path).read_bytes()
        return None


class Walk:
    """Links are followed, since what they point to would not be on the target."""

    def __init__(self, excluded: Collection[Path] = (), replaced: Collection[str] = ()) -> None:
        """`excluded` are folders that are never code. `replaced` are the names that the job's links take."""
        self.left_out: dict[str, str] = {}
        """By name, a folder's with a final slash: why."""
        self._excluded, self._replaced = {os.path.realpath(path) for path in excluded}, replaced
        self._folders = 0

    def files(self, folder: Path, project: Path) -> Iterator[CodeFile]:
        top = os.path.abspath(folder)
        with _explained():
            yield from self._in(top, "", Rules.above(Path(top), project), Trail.at(top), None)

    def _in(self, folder: str, prefix: str, rules: Rules, trail: Trail, ignorer: str | None) -> Iterator[CodeFile]:
        self._folders += not ignorer
        if self._folders > MAX_FOLDERS:
            message = f"holds more than {MAX_FOLDERS:,} folders, with those that links lead to, such as {prefix}."
            raise CodeError(message, f"List what is not code in {OURS}.")
        rules = rules.within(folder)
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        for entry in entries:
            with suppress(FileNotFoundError):
                yield from self._of(entry, prefix + entry.name, rules, trail, ignorer)

    def _of(
        self, entry: os.DirEntry[str], name: str, rules: Rules, trail: Trail, ignorer: str | None
    ) -> Iterator[CodeFile]:
        is_broken = entry.is_symlink() and not os.path.exists(entry)
        slash = "/" * (not is_broken and entry.is_dir())
        is_clutter = _CLUTTER.fullmatch(entry.name) or (slash and _is_environment(entry.path))
        if entry.name in _STATE or name in self._replaced or (is_clutter and not rules.asks_for(entry.path + slash)):
            return
        if slash and os.path.realpath(entry) in self._excluded:
            return
        ignorer = rules.ignorer(entry.path + slash, ignorer)
        if ignorer and not (slash and rules.may_ship_from(entry.path + slash)):
            self.left_out[name + slash] = f"{ignorer} lists it"
        elif is_broken:
            self.left_out[name] = "it is a link that leads nowhere"
        elif slash and (inner := trail.into(entry)):
            yield from self._in(entry.path, name + slash, rules, inner, ignorer)
        elif slash:
            self.left_out[name + slash] = "it is a link that leads in a circle"
        elif entry.is_file():
            about = entry.stat()
            yield CodeFile(name, entry.path, about.st_size, bool(about.st_mode & stat.S_IXUSR))


def is_never_code(path: Path) -> bool:
    return path.name in _STATE or bool(_CLUTTER.fullmatch(path.name)) or _is_environment(str(path))


def _is_environment(folder: str) -> bool:
    return any(os.path.exists(os.path.join(folder, mark)) for mark in ("pyvenv.cfg", "conda-meta"))


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"holds {error.filename}, which cannot be read: {error.strerror}."
        raise CodeError(message, f"Make it readable, or list it in {OURS}.") from None
