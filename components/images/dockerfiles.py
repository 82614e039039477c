"""Finds the images that a Dockerfile pulls, and puts other names in their place."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from .references import parse

_DIRECTIVE = re.compile(r"[ \t]*#[ \t]*(syntax|escape|check)[ \t]*=[ \t]*(.*?)[ \t]*\n", re.IGNORECASE)
_HEREDOC = re.compile(r"""\d*<<-?(["']?)([A-Za-z_][\w.-]*)\1""")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?([-+])([^}]*))?\}")
_WORD = r"""(?:"[^"\n]*"|'[^'\n]*'|\S)+"""
_SOURCE = re.compile(r"--(?:mount=(?:\S*,)?)?from=([^\s,]+)")


class Mention(NamedTuple):
    start: int
    end: int
    image: str
    """With build arguments filled in."""


def mentions(text: str, args: Mapping[str, str], platform: str) -> list[Mention]:
    """Raises InvalidImageError. Lines must end with a line feed alone."""
    found, position, escape = [], 0, "\\"
    while directive := _DIRECTIVE.match(text, position):
        position, key = directive.end(), directive[1].lower()
        escape = directive[2] if key == "escape" else escape
        found += [Mention(*directive.span(2), directive[2])] if key == "syntax" else []
    system, architecture = platform.split("/")[:2]
    values = {"TARGETPLATFORM": platform, "TARGETOS": system, "TARGETARCH": architecture}
    stages: list[str] = []
    for keyword, flags, words in _instructions(text, position, escape):
        if keyword == "ARG" and not stages:
            for name, _, default in (word[0].partition("=") for word in words):
                values[name] = args.get(name, _filled(default, values) or values.get(name, ""))
        elif keyword == "FROM" and words:
            if (image := _filled(words[0][0], values)).lower() not in ("scratch", *stages):
                found.append(Mention(*words[0].span(), image))
            stages.append(words[2][0].lower() if words[2:] else "scratch")
        elif keyword in ("COPY", "RUN"):
            for source in filter(None, (_SOURCE.match(text, *flag.span()) for flag in flags)):
                image = _filled(source[1], values)
                if not (image.isdigit() or image.lower() in stages or "$" in source[1]):
                    found.append(Mention(*source.span(1), image))
    for mention in found:
        parse(mention.image)
    return found


def renamed(text: str, found: list[Mention], names: Mapping[str, str]) -> str:
    for start, end, image in reversed(found):
        if names[image] != image:
            text = text[:start] + names[image] + text[end:]
    return text


def _instructions(text: str, start: int, escape: str) -> Iterator[tuple[str, list[re.Match[str]], list[re.Match[str]]]]:
    """Yield each one's keyword, its flags and its other words."""
    words: list[re.Match[str]] = []
    heredocs: list[str] = []
    for line in re.compile(r".+").finditer(text, start):
        bare = line[0].rstrip()
        if heredocs:
            heredocs = heredocs[1:] if bare.lstrip("\t") == heredocs[0] else heredocs
        elif bare and not bare.lstrip().startswith("#"):
            words += re.compile(_WORD).finditer(text, line.start(), line.start() + len(bare.removesuffix(escape)))
            if words and not bare.endswith(escape):
                count = next((at for at, word in enumerate(words[1:], 1) if not word[0].startswith("--")), len(words))
                yield words[0][0].upper(), words[1:count], words[count:]
                heredocs = [mark[2] for word in words if (mark := _HEREDOC.fullmatch(word[0]))]
                words = []


def _filled(word: str, values: Mapping[str, str]) -> str:
    def fill(found: re.Match[str]) -> str:
        value = values.get(found[1] or found[2], "")
        if found[3] == "+":
            return value and _filled(found[4], values)
        return value or _filled(found[4] or "", values)

    return _VARIABLE.sub(fill, re.sub("[\"']", "", word))
