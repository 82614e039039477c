"""Which files of a folder are code, and why others are not: .gitignore, .trainupignore, and what never is."""

import os
import re
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pathspec import GitIgnoreSpec

from ..node.errors import LaunchError
from .links import Trail

MAX_FOLDERS = 50_000
_STATE = (".pulumi", ".trainup", ".trainup-data")
# Settings, bytecode, and what editors and tools leave beside the code while one works.
_CLUTTER = re.compile(
    r"Pulumi.*\.ya?ml|\.git|\.hg|\.svn|\.venv|__pycache__|.*\.py[co]|\.DS_Store"
    r"|\.(mypy|ruff|pytest)_cache|\.ipynb_checkpoints|\..*\.sw[a-p]|.*~|\.#.*|#.*#"
)
GIT, OURS = ".gitignore", ".trainupignore"


class CodeError(LaunchError):
    """Its message follows the folder's name."""


class CodeFile(NamedTuple):
    name: str
    path: str
    size: int
    executable: bool
    changed_at: int
    stamp: str
    """Any change to the file changes this, unless it comes just after the last one."""

    def read(self) -> bytes | None:
        """None if it has gone since."""
        with explained(), suppress(FileNotFoundError):
            return b"".join(pieces_of(self.path))
        return None


def pieces_of(path: str) -> Iterable[bytes]:
    """A list, unless the file is large."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        pieces: list[bytes] = []
        while len(pieces) < 16:
            if not (piece := os.read(descriptor, 1 << 16)):
                return pieces
            pieces.append(piece)
        return _with_the_rest(pieces, open(os.dup(descriptor), "rb"))
    finally:
        os.close(descriptor)


def _with_the_rest(pieces: list[bytes], file: BinaryIO) -> Iterator[bytes]:
    with file:
        yield from pieces
        yield from iter(lambda: file.read(1 << 20), b"")


@dataclass(frozen=True)
class _File:
    name: str
    folder: str
    """With a final slash."""
    lines: tuple[str, ...]
    patterns: GitIgnoreSpec

    def line_for(self, path: str) -> str | None:
        index = self.patterns.check_file(path.removeprefix(self.folder)).index
        return None if index is None else self.lines[index]


@dataclass(frozen=True)
class Rules:
    """Paths are absolute, and a folder's ends with a slash."""

    files: tuple[_File, ...] = ()
    """Outermost first."""

    @classmethod
    def above(cls, folder: Path, project: Path) -> "Rules":
        """Up to the top of the folder's repository, or else of the project."""
        line = [folder, *folder.parents]
        top = next((above for above in line if (above / ".git").exists()), Path(os.path.abspath(project)))
        rules = cls()
        for parent in reversed(line[1 : line.index(top) + 1] if top in line else []):
            rules = rules.within(str(parent))
        # The user named this folder, so a file that ignores all of it does not count.
        return cls(tuple(file for file in rules.files if not Rules((file,)).ignorer(f"{folder}/")))

    @cached_property
    def may_name(self) -> Callable[[str], object]:
        """A quick test for one step of a path. Unless it holds for some step, no line is about that path."""
        steps = {_last_step(line) for file in self.files for line in file.lines}
        endings = "|".join(step[2:] for step in steps if step.startswith(".*"))
        others = [step for step in steps if not step.startswith(".*")]
        return re.compile(
            "|".join([*others, f".*(?:{endings})" if steps.difference(others) else "/"]), re.DOTALL
        ).fullmatch

    def within(self, folder: str) -> "Rules":
        found = []
        for name in (GIT, OURS):
            if os.access(path := f"{folder}/{name}", os.F_OK) and os.path.isfile(path):
                text = Path(path).read_text(encoding="utf-8-sig", errors="surrogateescape")
                lines = tuple(filter(_is_pattern, text.splitlines()))
                found.append(_File(name, os.path.join(folder, ""), lines, _spec(lines)))
        return Rules((*self.files, *found)) if found else self

    def ignorer(self, path: str, of_its_folder: str | None = None) -> str | None:
        """The name of the file that leaves it out. Only .trainupignore can bring back what is in an ignored folder."""
        for name in (OURS,) if of_its_folder else (OURS, GIT):
            if line := self._line(name, path):
                return None if line.startswith("!") else name
        return of_its_folder

    def asks_for(self, path: str) -> bool:
        """Whether .trainupignore ships it by its own name, and not just as a part of something."""
        line = self._line(OURS, path) or ""
        steps = line[1:].strip().split("/") if line.startswith("!") else []
        return any(step.strip("*") and fnmatchcase(Path(path).name, step) for step in steps)

    def may_ship_from(self, folder: str) -> bool:
        """Whether an ignored folder is worth a look. It may hold millions of files."""
        for file in (each for each in self.files if each.name == OURS):
            steps = folder.removeprefix(file.folder).strip("/").split("/")
            for pattern in (line[1:].strip().rstrip("/") for line in file.lines if line.startswith("!")):
                start = pattern.lstrip("/").partition("**")[0].split("/")[:-1] if "/" in pattern else []
                is_deeper = "/" not in pattern or "**" in pattern or len(start) >= len(steps)
                if is_deeper and all(map(fnmatchcase, steps, start)):
                    return True
        return os.path.isfile(folder + OURS)

    def _line(self, name: str, path: str) -> str | None:
        lines = (file.line_for(path) for file in reversed(self.files) if file.name == name)
        return next(filter(None, lines), None)


def _spec(lines: Iterable[str]) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(lines, backend="simple")  # Hyperscan takes a tenth of a second to get ready.


def _last_step(line: str) -> str:
    """A regular expression for the line's last step that is not all stars. It may match more than that step does."""
    plain = re.sub(r"\[[\w.-]+\]", "?", line.removeprefix("!").rstrip())
    steps = [step for step in plain.split("/") if step.strip("*")]
    if not steps or plain[0].isspace() or "[" in plain or "\\" in plain:
        return ".*"
    return re.sub(r"(\\\*)+", ".*", re.escape(steps[-1])).replace("\\?", ".")


def _is_pattern(line: str) -> bool:
    """Git passes over a line that it cannot read."""
    with suppress(ValueError, re.error):
        return any(pattern.include is not None for pattern in _spec([line]).patterns)
    return False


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
        with explained():
            rules = Rules.above(Path(top), project)
            steps = top.removeprefix(rules.files[0].folder).split("/") if rules.files else []
            yield from self._in(top, "", rules, Trail.at(top), None, any(map(rules.may_name, steps)))

    def _in(
        self, folder: str, prefix: str, rules: Rules, trail: Trail, ignorer: str | None, is_named: bool
    ) -> Iterator[CodeFile]:
        """`is_named` says whether the rules may be about the folder, or one above it."""
        self._folders += not ignorer
        if self._folders > MAX_FOLDERS:
            message = f"holds more than {MAX_FOLDERS:,} folders, with those that links lead to, such as {prefix}."
            raise CodeError(message, f"List what is not code in {OURS}.")
        rules = rules.within(folder)
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=attrgetter("name"))
        for entry in entries:
            own, path = entry.name, entry.path
            name, is_broken = prefix + own, entry.is_symlink() and not os.path.exists(entry)
            slash = "/" if not is_broken and entry.is_dir() else ""
            is_clutter = _CLUTTER.fullmatch(own) or (slash and _is_environment(path))
            if own in _STATE or name in self._replaced or (is_clutter and not rules.asks_for(path + slash)):
                continue
            if slash and trail.real(entry) in self._excluded:
                continue
            may_be_named = is_named or bool(rules.may_name(own))
            by = rules.ignorer(path + slash, ignorer) if may_be_named else ignorer
            try:
                if by and not (slash and rules.may_ship_from(path + slash)):
                    self.left_out[name + slash] = f"{by} lists it"
                elif is_broken:
                    self.left_out[name] = "it is a link that leads nowhere"
                elif slash and (inner := trail.into(entry)):
                    yield from self._in(path, name + slash, rules, inner, by, may_be_named)
                elif slash:
                    self.left_out[name + slash] = "it is a link that leads in a circle"
                elif entry.is_file():
                    about = entry.stat()
                    size, written, changed = about.st_size, about.st_mtime_ns, about.st_ctime_ns
                    stamp = f"{name}/{about.st_ino} {about.st_mode} {size} {written} {changed}"
                    yield CodeFile(name, path, size, bool(about.st_mode & stat.S_IXUSR), max(written, changed), stamp)
            except FileNotFoundError:
                pass


def is_never_code(path: Path) -> bool:
    return path.name in _STATE or bool(_CLUTTER.fullmatch(path.name)) or _is_environment(str(path))


def _is_environment(folder: str) -> bool:
    return os.access(f"{folder}/pyvenv.cfg", os.F_OK) or os.access(f"{folder}/conda-meta", os.F_OK)


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"holds {error.filename}, which cannot be read: {error.strerror}."
        raise CodeError(message, f"Make it readable, or list it in {OURS}.") from None
