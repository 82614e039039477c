"""Splits a line of the settings into words as a shell would. What only a shell could carry out is refused."""

import json
import re
import shlex
from itertools import pairwise

_QUOTED = r"""'[^']*'|"(?:[^"\\]|\\.)*\""""
# YAML joins the lines of a plain value with spaces, so a backslash that ended one now stands between two.
_CONTINUATION = re.compile(rf"({_QUOTED})|\\[ \t]*\r?\n|(?<=\s)\\ |(\\.)", re.DOTALL)
_OPERATOR = re.compile(r"&&|\|\||\d?>>?(?:&\d)?|[;|&<`]|\$\(|(?<!\S)#")
# An argument may well hold these characters, as a URL or <|endoftext|> does.
_OPERATOR_AMONG_ARGUMENTS = re.compile(r"&&|(?<!\S)(?:(?:\|\|?|&|<)(?!\S)|[\d&]?>>?(?!=)(?:&\d)?)|;(?!\S)")
_OPERATOR_WORDS = ("&&", "||", ";", "|", ">", ">>", "2>", "2>&1", "<")
_NEXT_COMMAND = re.compile(r"\S\s*\n\s*[^\s-]")


def split(line: str, *, is_command: bool) -> list[str]:
    joined = _CONTINUATION.sub(lambda found: found[1] or found[2] or "", line)
    try:
        words = shlex.split(joined)
    except ValueError as error:
        raise ValueError(
            f"cannot be split into words: {str(error).lower()}. Mend the quoting, or write a list."
        ) from None
    unquoted = re.sub(_QUOTED + r"|(\\.)", lambda found: found[1] or "x", joined, flags=re.DOTALL)
    if "\u00a0" in unquoted:
        raise ValueError("has a no-break space, as text from a web page does. Type a plain one, or quote the word.")
    if "\\ --" in unquoted:
        raise ValueError("has a backslash that makes an option part of the word before it. Put a space before it.")
    bare = re.sub(r"\\.", "x", unquoted, flags=re.DOTALL)
    if found := (_OPERATOR if is_command else _OPERATOR_AMONG_ARGUMENTS).search(bare):
        as_text = "If it is plain text, put its word in quotes."
        remedy = _through_a_shell(joined) if is_command else 'Write the whole line as command: [sh, -c, "..."].'
        raise ValueError(f"has {found[0]} in it, which only a shell understands. {remedy} {as_text}")
    if is_command and _NEXT_COMMAND.search(bare):
        remedy = _through_a_shell(joined, "-ec")
        raise ValueError(f"has several lines, which only a shell runs in turn. {remedy} To join lines, end them in \\.")
    return words


def refuse_operators(command: list[str]) -> None:
    """In a list, one that follows an option is taken for that option's value."""
    for before, word in pairwise(command[:-1]):
        if word == "&&" or (word in _OPERATOR_WORDS and not before.startswith(("-", "{}"))):
            line = " ".join(each if each in _OPERATOR_WORDS else shlex.quote(each) for each in command)
            raise ValueError(f"has {word} in it, which only a shell understands. {_through_a_shell(line)}")


def _through_a_shell(line: str, option: str = "-c") -> str:
    return f"Write command: [sh, {option}, {json.dumps(line.strip(), ensure_ascii=False)}] with any args in that line."
