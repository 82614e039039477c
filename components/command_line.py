"""Pulumi's command line: the one that the user typed, and that of the engine which runs this program."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

WITH_VALUE = {
    *("-s", "--stack", "-C", "--cwd", "-c", "--config", "--config-file", "-m", "--message", "--color", "--type"),
    *("--secrets-provider", "--copy-config-from", "--teams"),
    *("-v", "--verbose", "--tracing", "--tracing-header", "--otel-traces", "--profiling", "--memprofilerate"),
}
ALIASES = {
    "up": ("update",),
    "preview": ("pre",),
    "destroy": ("down", "dn"),
    "stack init": ("stack new", "stack create", "stack setup"),
    "stack rm": ("stack remove", "stack delete"),
    "config rm": ("config remove", "config delete"),
    "config rm-all": ("config remove-all", "config delete-all"),
}
_NAMES = {alias: name for name, aliases in ALIASES.items() for alias in aliases}
_OPERATIONS = ("up", "preview", "watch", "refresh", "destroy")


class CommandLine:
    def __init__(self, arguments: Sequence[str]) -> None:
        self.arguments = arguments
        pairs = zip(["", *arguments], arguments, strict=False)
        self._words = [word for before, word in pairs if not word.startswith("-") and before not in WITH_VALUE]
        length = 2 if self._words[:1] in (["stack"], ["config"]) else 1
        typed, self.operands = " ".join(self._words[:length]), self._words[length:]
        self.name = _NAMES.get(typed, typed)
        """As the oldest Pulumi that trainup supports has it, such as `stack init`."""

    @property
    def operation(self) -> str | None:
        """The value of an option that is not known here may come before it."""
        return next((name for word in self._words if (name := _NAMES.get(word, word)) in _OPERATIONS), None)

    def option(self, name: str, letter: str = "") -> str | None:
        for word, following in zip(self.arguments, [*self.arguments[1:], None], strict=False):
            for each in filter(None, (name, letter)):
                if word == each:
                    return following
                if word.startswith(f"{name}=" if each == name else letter):
                    return word.removeprefix(each).removeprefix("=")
        return from_variable(name)

    def has(self, name: str) -> bool:
        is_typed = any(word.partition("=")[0] == name for word in self.arguments)
        return is_typed or (from_variable(name) or "").lower() in ("true", "1")


def from_variable(option: str) -> str | None:
    """Newer versions of Pulumi take every option from a variable too."""
    return os.environ.get(f"PULUMI_OPTION_{option.removeprefix('--').upper().replace('-', '_')}")


@cache
def of_the_engine() -> CommandLine:
    """The engine tells a program neither its operation nor its options."""
    import psutil  # Slow to import.

    is_above_the_host = False
    for process in psutil.Process().parents():
        with suppress(psutil.Error, ValueError):
            program, *arguments = process.cmdline()
            if is_above_the_host and (line := CommandLine(arguments)).operation:
                return line
            is_above_the_host |= os.path.basename(program).startswith("pulumi-language-")
    return CommandLine([])


def is_refresh_or_destroy() -> bool:
    """With `--run-program` these run the program as an `up` does, and it must then leave the target alone."""
    return of_the_engine().operation in ("refresh", "destroy")
