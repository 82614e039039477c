"""Reads users' files: UTF-8 or UTF-16, with a byte order mark or without, and YAML."""

import re
from collections.abc import Iterable
from json import detect_encoding

import yaml

LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
SECRET_FILE = re.compile(r"(.*/)?(\.env(\.(?!example|sample|template)[^/]+)?|\.netrc|\.pypirc|\.git-credentials)")


def secret_files(names: Iterable[str]) -> list[str]:
    return [name for name in names if (name[0] == "." or "/." in name) and SECRET_FILE.fullmatch(name)]


def decoded(content: bytes) -> str:
    return content.decode(detect_encoding(content), errors="replace")
