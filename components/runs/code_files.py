"""Which files of a folder are code."""

import os
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

# State, bytecode, and what editors and tools leave beside the code while one works.
_NEVER = re.compile(
    r"Pulumi.*\.ya?ml|\.pulumi|\.trainup|\.git|\.hg|\.svn|\.venv|__pycache__|.*\.py[co]|\.DS_Store"
    r"|\.(mypy|ruff|pytest)_cache|\.ipynb_checkpoints|\..*\.sw[a-p]|.*~|\.#.*|#.*#"
)
_Rules = tuple[tuple[str, GitIgnoreSpec], ...]
"""Each .gitignore's folder, with a final slash, and its patterns; outermost first."""


class CodeError(Exception):
    def __init__(self, message: str, remedy: str) -> None:
        super().__init__(message)
        self.message, self.remedy = message, remedy


class CodeFile(NamedTuple):
    name: str
    path: str
    size: int
    executable: bool

    def read(self) -> bytes:
        try:
            return Path(self.path).read_bytes()
        except OSError as error:
            raise _unreadable(error) from None


def walk(folder: Path, project: Path, excluded: Collection[Path] = ()) -> Iterator[CodeFile]:
    """Links are followed, since what they point to would not be on the target."""
    top = os.path.abspath(folder)
    skipped = {os.path.realpath(path) for path in excluded}
    try:
        yield from _walk(top, "", _inherited_rules(Path(top), project), skipped | {os.path.realpath(top)})
    except OSError as error:
        raise _unreadable(error) from None


def _walk(folder: str, prefix: str, rules: _Rules, skipped: set[str]) -> Iterator[CodeFile]:
    rules += _rules_in(folder)
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if _NEVER.fullmatch(entry.name) or _ignored(entry.path + "/" * entry.is_dir(), rules):
            continue
        if entry.is_dir():
            real = os.path.realpath(entry.path)
            if real not in skipped and not _is_environment(entry.path):
                yield from _walk(entry.path, f"{prefix}{entry.name}/", rules, skipped | {real})
        elif entry.is_file():
            about = entry.stat()
            yield CodeFile(prefix + entry.name, entry.path, about.st_size, bool(about.st_mode & stat.S_IXUSR))


def is_never_code(path: Path) -> bool:
    return bool(_NEVER.fullmatch(path.name)) or _is_environment(str(path))


def _is_environment(folder: str) -> bool:
    return any(os.path.exists(os.path.join(folder, mark)) for mark in ("pyvenv.cfg", "conda-meta"))


def _inherited_rules(folder: Path, project: Path) -> _Rules:
    """The .gitignore files above the folder, up to the top of its repository or else of the project."""
    line = [folder, *folder.parents]
    top = next((above for above in line if (above / ".git").exists()), Path(os.path.abspath(project)))
    above = line[1 : line.index(top) + 1] if top in line else []
    rules = tuple(rule for parent in reversed(above) for rule in _rules_in(str(parent)))
    # The user named this folder, so a file that ignores all of it does not count.
    return tuple(rule for rule in rules if not _ignored(f"{folder}/", (rule,)))


def _rules_in(folder: str) -> _Rules:
    path = Path(folder, ".gitignore")
    if not path.is_file():
        return ()
    lines = path.read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
    return ((os.path.join(folder, ""), GitIgnoreSpec.from_lines(filter(_is_pattern, lines))),)


def _is_pattern(line: str) -> bool:
    """Git passes over a line that it cannot read."""
    with suppress(ValueError, re.error):
        GitIgnoreSpec.from_lines([line])
        return True
    return False


def _ignored(path: str, rules: _Rules) -> bool:
    for base, patterns in reversed(rules):
        if (verdict := patterns.check_file(path.removeprefix(base)).include) is not None:
            return verdict
    return False


def _unreadable(error: OSError) -> CodeError:
    return CodeError(
        f"holds {error.filename}, which cannot be read: {error.strerror}.",
        "Make it readable, or list it in .gitignore.",
    )
