"""Settings and files as a component's inputs, so that `pulumi preview --diff` shows an edit in the user's terms."""

import hashlib
import os
from bisect import bisect_left
from collections.abc import Mapping
from typing import Any

import pulumi
from pydantic import BaseModel, SecretStr

from .text import secret_files

MOST_FILES = 2000
"""Each takes some 40 bytes of the state, which Pulumi writes whole after every step."""


def inputs_of(settings: BaseModel, **options: Any) -> dict[str, Any]:
    """Those that are not at their defaults. `options` are for `model_dump`."""
    inputs: dict[str, Any] = shown(settings.model_dump(**{"by_alias": True, "exclude_defaults": True, **options}))
    return inputs


def secret_digest(secret: str) -> str:
    return short_digest(secret, 32)


def shown(value: Any) -> Any:
    """A secret becomes its digest, which Pulumi encrypts. So the diff says that it has changed, and no more."""
    if isinstance(value, SecretStr):
        return pulumi.Output.secret(secret_digest(value.get_secret_value()))
    if isinstance(value, Mapping):
        return {shown(str(key)): shown(item) for key, item in value.items() if item not in (None, {}, [], ())}
    if isinstance(value, list | tuple):
        return [shown(item) for item in value]
    # The state is UTF-8, and a file's name may not be.
    return os.fsencode(value).decode(errors="backslashreplace") if isinstance(value, str) else value


def files(digests: Mapping[str, str]) -> dict[str, str]:
    """A short digest by each path. Past MOST_FILES, the fullest folders at the top count as one entry each."""
    folders: dict[str, dict[str, str]] = {}
    names, start = sorted(digests), 0
    while start < len(names):
        top, slash, _ = names[start].partition("/")
        end = bisect_left(names, f"{top}0", start) if slash else start + 1  # 0 is the character after the slash.
        folders.setdefault(f"{top}/" if slash else "./", {}).update({n: digests[n][:8] for n in names[start:end]})
        start = end
    for name in secret_files(digests):
        # A digest would confirm a guess at a short password.
        folders[name.partition("/")[0] + "/" if "/" in name else "./"][name] = "[secret]"
    listed: dict[str, str] = {}
    for folder, inside in sorted(folders.items(), key=lambda each: len(each[1])):
        if len(listed) + len(inside) > MOST_FILES:
            inside = {folder: f"{len(inside):,} files, {short_digest(repr(inside))}"}
        listed |= inside
    # Pulumi's diff leaves out keys that begin as __init__.py does.
    named: dict[str, str] = shown({"./" * name.startswith("__") + name: each for name, each in listed.items()})
    return named


def short_digest(text: str, length: int = 8) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:length]
