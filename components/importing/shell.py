"""Reads a shell script's simple commands, with the variables that the script itself sets."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from . import credentials
from .fields import MisreadError

MAX_EXPANSION = 1 << 16
_TOKEN = re.compile(
    r"""(?P<space>(?:[ \t\u00a0\u3000]|\\[ \t]*\n)+)
    |(?P<comment>\#[^\n]*)
    |(?P<redirect>&>>?|\d?[<>]{1,3}&?)
    |(?P<end>&&|\|\||[;&|\n()])
    |(?P<word>(?:'[^']*'|"(?:[^"\\]|\\.)*"|\$\((?:[^()]|\([^()]*\))*\)|\$\{[^}]*\}|`[^`]*`
        |\\(?![ \t]+\n).|[^\s'"\\;&|<>()])+)""",
    re.VERBOSE | re.DOTALL,
)
_PART = re.compile(
    r"""'(?P<single>[^']*)'|"(?P<double>(?:[^"\\]|\\.)*)"|\\(?P<escaped>.)|(?P<bare>[^'"\\]+)""", re.DOTALL
)
_EXPANSION = re.compile(r"\\([$`\"\\\n])|\$\(.*\)|`[^`]*`|\$\{(\w+)(?::?[-=]([^}]*))?\}|\$(\w+|[@*])|\$\{[^}]*\}")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_WRAPPERS = ("$", "%", "sudo", "nohup", "exec", "time", "env", "setsid", "then", "do", "else")
_PROMPT = re.compile(r"^(\(\S+\) )?\[?\w+@[\w.-]+[: ][^$#\n]*[$#] ", re.MULTILINE)


@dataclass
class Command:
    line: int
    words: list[str]
    env: dict[str, str] = field(default_factory=dict)
    """What the script has exported, and what stands before the command."""
    needs_shell: bool = False
    """It has a pattern, a ~, or input from a file."""
    is_redirected: bool = False
    is_background: bool = False


def commands(script: str, known: Mapping[str, str]) -> Iterator[Command]:
    """A variable with no known value stays as it was written."""
    variables, exported = dict(known), set[str]()
    for line, written, operators in _simple_commands(_PROMPT.sub("", script)):
        while written and written[0] in _WRAPPERS:
            del written[0]
        exporting = written[:1] == ["export"]
        own: dict[str, str] = {}
        for index, word in enumerate(written[exporting:], exporting):
            if found := _ASSIGNMENT.fullmatch(word):
                own[found[1]] = "".join(_expanded(found[2], variables | own, split=False))
            elif exporting:
                exported.add(word)
            elif word not in _WRAPPERS:
                words = [each for rest in written[index:] for each in _expanded(rest, variables, split=True)]
                if words:
                    yield Command(
                        line,
                        words,
                        env={name: variables[name] for name in variables if name in exported} | own,
                        needs_shell="<" in operators or any(map(_is_pattern, written[index:])),
                        is_redirected=any(">" in operator or operator == "|" for operator in operators),
                        is_background="&" in operators,
                    )
                break
        else:
            variables |= own
            exported |= set(own if exporting else ())


def unexpanded(text: str) -> bool:
    return re.search(r"\$[\w{(@*]|`", text) is not None


def _is_pattern(word: str) -> bool:
    bare = "".join(part["bare"] or "" for part in _PART.finditer(word))
    return word.startswith("~") or re.search(r"(?<!\$)[*?]", bare) is not None


def _simple_commands(script: str) -> Iterator[tuple[int, list[str], list[str]]]:
    """Yields each one's line, its words as they are written, and its operators."""
    words: list[str] = []
    operators: list[str] = []
    position, line, first_line, redirected = 0, 1, 1, False
    while position < len(script):
        if not (token := _TOKEN.match(script, position)):
            if script[position].isspace() or script[position:] == "\\":
                position += 1
                continue
            raise MisreadError(f"a quote in line {line} is never closed")
        if token.lastgroup == "word" and not redirected:
            first_line = first_line if words else line
            words.append(token[0])
        elif token.lastgroup == "redirect":
            operators.append(token[0])
        elif token.lastgroup == "end" and words:
            yield first_line, words, [*operators, token[0]]
            words, operators = [], []
        if token.lastgroup != "space":
            redirected = token.lastgroup == "redirect"
        position, line = token.end(), line + token[0].count("\n")
    if words:
        yield first_line, words, operators


def _expanded(word: str, variables: Mapping[str, str], *, split: bool) -> list[str]:
    """As in a shell, a variable outside quotes may give several words, or none."""

    def value(found: re.Match[str], *, quoted: bool) -> str:
        escaped, braced, default, plain = found.groups()
        if escaped:
            return escaped.strip("\n")
        text = variables.get(braced or plain, default)
        if text and credentials.is_credential(braced or plain, text):
            return credentials.LEFT_OUT
        return found[0] if text is None else text if quoted or not split else re.sub(r"(\\\n|\s)+", "\0", text)

    pieces = []
    for part in _PART.finditer(word):
        if part.lastgroup in ("bare", "double"):
            pieces.append(_EXPANSION.sub(partial(value, quoted=part.lastgroup == "double"), part[part.lastgroup]))
        else:
            pieces.append(part["single"] or (part["escaped"] or "").strip("\n"))
        if sum(map(len, pieces)) > MAX_EXPANSION:
            raise MisreadError(f"a word grows to more than {MAX_EXPANSION:,} characters")
    text = "".join(pieces)
    return [each for each in text.split("\0") if each] or ([""] if word[:1] in "'\"" else [])
