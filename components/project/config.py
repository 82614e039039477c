"""A stack's `trainup:` keys, marked with what only the files can tell: secrets, and what YAML has rewritten."""

import json
import re
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from types import UnionType
from typing import Any

import yaml
from pydantic import SecretStr

from ..spec.base import LongNumber, Quoted, Retyped
from ..spec.problems import refusal
from .files import Project, child, compose, entries, typed

PREFIX = "trainup:"
MAX_VALUES = 200_000
MAX_BYTES = 128 << 10
# Stands for a secret that is left encrypted. It must pass the checks of every setting that can be one, URLs too.
_UNREAD = "https://encrypted.invalid"
_JOB_MAPS = ("jobs", "overrides")
_VERBATIM = ("args", "command", "env", "image", "script", "code", "links", "matrix")
_PACKAGE_MIRRORS = ("apt", "pipIndex", "pipExtraIndexes")
_URL_WITH_LOGIN = re.compile(r"://[^/\s]+@")
_UNCHANGED = re.compile(r"0|-?[1-9]\d*|true|false")
_LONG_NUMBER = re.compile(r"-?[1-9]\d{15,}")
_DATE = re.compile(r"\d{4}-\d\d?-\d\d?([Tt ]+\d\d?:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?)?")


class StackConfig:
    def __init__(self, project: Project, stack: str) -> None:
        self._document = compose(project.stack_file(stack))
        inherited = {key: _declared(node) for key, node in entries(child(project.document, "config")).items()}
        written = inherited | entries(child(self._document, "config"))
        # Pulumi puts a key with no namespace into the project's.
        qualified = {key if ":" in key else f"{project.name}:{key}": node for key, node in written.items()}
        self._nodes = {key.removeprefix(PREFIX): node for key, node in qualified.items() if key.startswith(PREFIX)}
        self._values = 0
        self._sealed: set[tuple[str, ...]] = set()

    def needs_pulumi(self, keys: Collection[str]) -> bool:
        """Whether reading these keys takes a passphrase or an environment that only Pulumi can open."""
        return bool(child(self._document, "environment")) or any(_has_secret(self._nodes.get(key)) for key in keys)

    def from_files(self) -> dict[str, Any]:
        """Secrets are left encrypted."""
        return {key: _marked(self._plain(node), node, (key,)) for key, node in self._nodes.items()}

    def refuse_if_too_large(self) -> None:
        """Pulumi hands all settings to the program in one variable, as JSON in JSON."""
        values = {key: self._plain(node) for key, node in self._nodes.items()}
        texts = {
            PREFIX + key: value if isinstance(value, str) else _as_pulumi_writes(value) for key, value in values.items()
        }
        if (size := len(f"PULUMI_CONFIG={_as_pulumi_writes(texts)}".encode())) >= MAX_BYTES and sys.platform == "linux":
            largest = max(texts, key=lambda key: len(texts[key])).removeprefix(PREFIX)
            message = f"the settings come to {size >> 10} KiB, and Pulumi can pass on only {MAX_BYTES >> 10} KiB."
            raise refusal(largest, message, "Move long values into files of the code, or split the jobs over stacks.")

    def retyped(self, key: str) -> list[str]:
        """The values under a key of the stack file that YAML changes, as they are written."""
        written = self.from_files().get(key) if child(child(self._document, "config"), PREFIX + key) else None
        return [getattr(each, "written", each) for each in values_of(Retyped | LongNumber, written)]

    def from_pulumi(self, config: Mapping[str, str], secret_keys: Collection[str]) -> dict[str, Any]:
        settings = {}
        for full_key, text in config.items():
            if full_key.startswith(PREFIX):
                key, value = full_key.removeprefix(PREFIX), _decoded(text)
                node = None if _is_secret(self._nodes.get(key)) else self._nodes.get(key)
                if full_key in secret_keys and not _has_secret(node):
                    settings[key] = _with_likely_secrets(value, self._sealed)
                else:
                    settings[key] = _marked(value, node, (key,))
        return settings

    def sealed(self, job: str) -> tuple[str, ...]:
        """The job's free text that `from_pulumi` found in a key that is secret as a whole."""
        return tuple(key for key in ("args", "command", "links", "kubernetes") if (job, key) in self._sealed)

    def _plain(self, node: yaml.Node | None, depth: int = 0) -> Any:
        self._values += 1
        if self._values > MAX_VALUES or depth > 64:
            raise refusal("", "The settings are too large, or an anchor holds itself.", "Check their anchors.")
        if _is_secret(node):
            return _UNREAD
        if isinstance(node, yaml.MappingNode):
            return {key: self._plain(value, depth + 1) for key, value in entries(node).items()}
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(item, depth + 1) for item in node.value]
        return node and (node.value if getattr(node, "style", None) else typed(node.value))


def _as_pulumi_writes(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return re.sub("[<>&]", lambda found: f"\\u{ord(found[0]):04x}", text)


def values_of(kind: type | UnionType, value: Any) -> list[Any]:
    """Those of that kind, at any depth."""
    inner = value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else ()
    return [value] if isinstance(value, kind) else [found for each in inner for found in values_of(kind, each)]


def _declared(node: yaml.Node) -> yaml.Node:
    return child(node, "value") or child(node, "default") or node


def _decoded(text: str) -> Any:
    with suppress(ValueError):
        if text.lstrip().startswith(("{", "[")):
            return json.loads(text)
    return text


def _is_secret(node: yaml.Node | None) -> bool:
    return list(entries(node)) == ["secure"] and isinstance(child(node, "secure"), yaml.ScalarNode)


def _has_secret(node: yaml.Node | None, depth: int = 0) -> bool:
    inner = node.value if isinstance(node, yaml.SequenceNode) else entries(node).values()
    return _is_secret(node) or (depth < 16 and any(_has_secret(each, depth + 1) for each in inner))


def _marked(value: Any, node: yaml.Node | None, path: tuple[str, ...]) -> Any:
    if _is_secret(node) and isinstance(value, str):
        return SecretStr(value)
    if isinstance(value, dict):
        nodes = entries(node)
        return {key: _marked(item, nodes.get(key), (*path, key)) for key, item in value.items()}
    if isinstance(value, list) and isinstance(node, yaml.SequenceNode) and len(value) == len(node.value):
        return [_marked(item, each, path) for item, each in zip(value, node.value, strict=True)]
    if not isinstance(node, yaml.ScalarNode) or value is None:
        return value
    if node.style:
        return Quoted(value) if value == node.value and _DATE.match(value) else value
    if _LONG_NUMBER.fullmatch(node.value):
        return LongNumber(node.value)
    verbatim = len(path) > 2 and path[0] in _JOB_MAPS and path[2] in _VERBATIM
    verbatim = verbatim or (len(path) > 2 and path[0] == "images" and path[2] in ("args", "revision"))
    if isinstance(value, str):
        rewritten = _DATE.fullmatch(node.value) is not None
    else:
        rewritten = not _UNCHANGED.fullmatch(node.value)
    return Retyped(node.value) if verbatim and rewritten else value


def _with_likely_secrets(value: Any, seen: set[tuple[str, ...]], path: tuple[str, ...] = ()) -> Any:
    """Where the file does not show which value is the secret one, each that may be is taken for it."""
    seen.add(path)
    if isinstance(value, dict):
        return {key: _with_likely_secrets(item, seen, (*path, key)) for key, item in value.items()}
    if path and path[-1] in _PACKAGE_MIRRORS and isinstance(value, list):
        return [_with_likely_secrets(item, seen, path) for item in value]
    if not isinstance(value, str) or not path:
        return value
    has_login = path[-1] in _PACKAGE_MIRRORS and _URL_WITH_LOGIN.search(value)
    return SecretStr(value) if has_login or path[-2:-1] == ("env",) else value
