"""The virtualenv's `pulumi`: the real one, with defaults that need no account and no prompt.

Whatever the user has set up, a back end or a passphrase, comes first.
"""

import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from .. import store
from ..spec.problems import Refusal, refusal
from . import REAL_PULUMI, backend, passphrase
from .files import Project

REPORT_ONLY = "TRAINUP_REPORT_ONLY"
"""With this variable the program brings its outputs up to date, and starts, stops and waits for nothing."""
_PASSPHRASES = ("PULUMI_CONFIG_PASSPHRASE", "PULUMI_CONFIG_PASSPHRASE_FILE")
_WITH_VALUE = ("-s", "--stack", "-C", "--cwd", "--color", "--secrets-provider", "--copy-config-from", "--config-file")


def memory_of(project: Project) -> Path:
    return project.folder / store.FOLDER / ".passphrases"


class _Command:
    """A command line of Pulumi's, in a project."""

    def __init__(self, project: Project, arguments: Sequence[str]) -> None:
        self.project, self.arguments = project, arguments
        pairs = zip(["", *arguments], arguments, strict=False)
        self.words = words = [word for before, word in pairs if not word.startswith("-") and before not in _WITH_VALUE]
        named = words[2:3] if words[:1] == ["stack"] and words[1:2] in (["init"], ["select"], ["rm"]) else []
        self.stack = _option(arguments, "-s", "--stack") or next(iter(named), None) or project.selected_stack()

    def defaults(self, environment: Mapping[str, str]) -> dict[str, str]:
        project, added = self.project, {}
        if self.words[:1] not in (["login"], ["logout"], ["version"], ["plugin"]):
            store.find(project.folder)
            if (url := backend.of_the_user(project, environment)) is None:
                added["PULUMI_BACKEND_URL"] = url = backend.of_the_project(project)
            backend.clear_torn_writes(project, url)
        if not any(name in environment for name in _PASSPHRASES) and self._passphrase_is_empty() is not False:
            added["PULUMI_CONFIG_PASSPHRASE"] = ""
        return added

    def check(self) -> None:
        """Raises Refusal for settings that Pulumi cannot pass on, and for a command that would do harm."""
        project, words, stack = self.project, self.words, self.stack
        is_secret = any(word.partition("=")[0] == "--secret" for word in self.arguments)
        if words[:1] == ["config"] and is_secret and self._passphrase_is_empty():
            raise refusal("", "this stack's passphrase is empty, so it can keep no secret.", passphrase.REMEDY)
        if stack and words[:1] in (["up"], ["update"], ["preview"]):
            written = b"".join(file.read_bytes() for file in (project.file, project.stack_file(stack)) if file.exists())
            # An anchor can stand for much.
            if len(written) > 16 << 10 or re.search(rb"[\s\[,]\*\w", written):
                from .config import StackConfig  # Too slow to import for every command.

                StackConfig(project, stack).refuse_if_too_large()
        # Setting one value makes Pulumi write its whole key anew, and what the user typed there would be lost.
        if stack and words[:2] in (["config", "set"], ["config", "rm"]) and words[2:] and "--path" in self.arguments:
            from .config import PREFIX, StackConfig

            if values := StackConfig(project, stack).retyped(re.split(r"[.\[]", words[2].removeprefix(PREFIX))[0]):
                message = f"this would rewrite {', '.join(values)} in the stack file."
                raise refusal("", message, "Put that in quotes first.")

    def rename(self, pulumi: str, environment: Mapping[str, str]) -> int:
        """The stack's things on the target stay where they are, so its new name must lead to them."""
        from . import identity

        old, new = ((name or "").rpartition("/")[2] for name in (self.stack, self.words[2]))
        who = identity.of(self.project, old, identity.private_state(self.project, old) or ())
        if not (code := subprocess.run([pulumi, *self.arguments], env=environment).returncode) and old:
            identity.note(self.project, new, who)
        return code

    def _passphrase_is_empty(self) -> bool | None:
        """None if the stack has none yet."""
        file = _option(self.arguments, "--config-file") or (self.stack and self.project.stack_file(self.stack))
        salt = file and passphrase.salt_of(Path(file))
        return passphrase.is_empty(salt, memory_of(self.project)) if salt else None


def _option(arguments: Sequence[str], *names: str) -> str | None:
    for word, following in zip(arguments, [*arguments[1:], None], strict=False):
        for name in names:
            if word == name:
                return following
            if word.startswith(f"{name}=") or (len(name) == 2 and word.startswith(name)):
                return word.removeprefix(name).removeprefix("=")
    return None


def _readable_project(arguments: Sequence[str]) -> Project | None:
    """A project file that cannot be read is left for Pulumi to complain of."""
    with suppress(Refusal, OSError):
        if (project := Project.around(Path(_option(arguments, "-C", "--cwd") or ".").resolve())) and project.document:
            return project
    return None


def main(pulumi: str, arguments: list[str]) -> None:
    environment = dict(os.environ)
    environment[REAL_PULUMI] = pulumi
    environment.setdefault("PULUMI_SKIP_UPDATE_CHECK", "true")
    # Last, since a conda environment brings a python3 of its own.
    environment["PATH"] = os.pathsep.join([str(Path(sys.prefix, "bin")), *os.get_exec_path(), os.path.dirname(pulumi)])
    try:
        if project := _readable_project(arguments):
            command = _Command(project, arguments)
            environment |= command.defaults(environment)
            # Else each run tries to download every provider's plugin; the program fetches those that it needs.
            environment.setdefault("PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION", "true")
            command.check()
            if command.words[:2] == ["stack", "rename"] and command.words[2:]:
                sys.exit(command.rename(pulumi, environment))
    except Refusal as refused:
        sys.exit(f"error: {refused}")
    except OSError as error:
        remedy = "Check the permissions and the free space there."
        sys.exit(f"error: {error.filename or 'the project'}: {error.strerror}.\n  {remedy}")
    try:
        os.execve(pulumi, [pulumi, *arguments], environment)
    except OSError as error:
        sys.exit(f"error: {pulumi}: {error.strerror}.\n  Run `python -m trainup.project.toolchain` to get it again.")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
