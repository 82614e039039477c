"""Reads users' files: UTF-8 or UTF-16, with a byte order mark or without, and YAML."""

import re
from json import detect_encoding

import yaml

LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
SECRET_FILE = re.compile(r"(.*/)?(\.env(\.(?!example|sample|template)[^/]+)?|\.netrc|\.pypirc|\.git-credentials)")


def decoded(content: bytes) -> str:
    return content.decode(detect_encoding(content), errors="replace")
