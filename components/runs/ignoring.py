"""What .gitignore and .trainupignore say about a path."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from pathspec import GitIgnoreSpec

GIT, OURS = ".gitignore", ".trainupignore"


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

    def within(self, folder: str) -> "Rules":
        found = []
        for name in (GIT, OURS):
            if (path := Path(folder, name)).is_file():
                text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
                lines = tuple(filter(_is_pattern, text.splitlines()))
                found.append(_File(name, os.path.join(folder, ""), lines, GitIgnoreSpec.from_lines(lines)))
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


def _is_pattern(line: str) -> bool:
    """Git passes over a line that it cannot read."""
    with suppress(ValueError, re.error):
        return any(pattern.include is not None for pattern in GitIgnoreSpec.from_lines([line]).patterns)
    return False
