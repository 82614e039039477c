"""Which commit a job's code comes from."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from .. import programs
from ..node.system import without_pulumi


def commit_of(folder: Path, shipped: Collection[str]) -> tuple[str | None, bool]:
    """The commit, if there is one, and whether the tree is dirty. The settings are recorded, and so do not count."""

    def git(*words: str) -> list[str]:
        done = programs.run("git", "--no-optional-locks", *words, cwd=folder, env=without_pulumi())
        return [] if done.returncode else done.stdout.rstrip("\0\n").split("\0")

    with suppress(FileNotFoundError):
        for commit in git("rev-parse", "--verify", "--quiet", "HEAD"):
            status = git("status", "--porcelain", "-z", "--no-renames", "--untracked-files=no")
            edited = (line for line in status if line and not re.fullmatch(r"...(.*/)?Pulumi[^/]*\.ya?ml", line))
            added = set(git("ls-files", "-z", "--others", "--exclude-standard")) - {""}
            return commit, any(edited) or any(
                os.fsencode(name).decode(errors="replace") in added for name in shipped if added
            )
    return None, False
