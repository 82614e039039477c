"""Tells what kind each input is, and hands it to its reader."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import yaml

from ..spec.parsing import parse
from ..spec.problems import Problem, Refusal, refusal
from ..text import decoded
from . import commands, compose, fields, kubeflow
from .draft import Draft
from .fields import MisreadError

MAX_BYTES = 8 << 20
_YAML_KEY = re.compile(r"""^[ \t{]*["']?(apiVersion|kind|services)["']?[ \t]*:""", re.MULTILINE)
_KINDS = "a PyTorchJob, a TrainJob, a training runtime, a compose file, or `docker run` and torchrun commands"


def imported(inputs: Mapping[str, bytes]) -> Draft:
    """Takes each input's name and content. Raises Refusal, and then nothing is imported."""
    draft = Draft()
    texts = {name: _decoded(name, content) for name, content in inputs.items()}
    documents: dict[str, list[Any]] = {}
    claims: dict[str, Any] = {}
    for name, text in texts.items():
        if _YAML_KEY.search(text):
            with _reading(draft, name):
                maps = [each for each in fields.documents(text) if isinstance(each, dict)]
                documents[name] = list(kubeflow.flattened(maps))
                claims |= kubeflow.claims_in(documents[name])
    for name, text in texts.items():
        with _reading(draft, name):
            if name not in documents:
                commands.read(draft, text)
            for document in documents.get(name, ()):
                if "services" in document:
                    compose.read(draft, document)
                else:
                    kubeflow.read(draft, document, claims)
    draft.source = ""
    if not draft.config():
        notes = [Problem("", note) for note in list(draft.notes)[:5]]
        raise Refusal([*notes, Problem("", "There is nothing to import.", f"Give {_KINDS}.")])
    if "\ufffd" in draft.as_yaml():
        raise refusal("", "A value is not in UTF-8, and would be garbled.", "Convert the file, as with iconv.")
    for problem in parse(draft.config()).problems:
        draft.note(f"To be mended: {problem}")
    return draft


def _decoded(name: str, content: bytes) -> str:
    """Bytes that are not UTF-8 do no harm in comments."""
    if len(content) > MAX_BYTES:
        raise refusal(name, f"it is larger than {MAX_BYTES >> 20} MiB.", "Give only the jobs and what they use.")
    text = decoded(content)
    if "\0" in text:
        raise refusal(name, "it is not text.", "Save it as UTF-8.")
    # Files that were joined with `cat` have a mark at the start of each, and pasted ones a fence around them.
    return re.sub(r"(?m)^\ufeff|^```\w*$", "", re.sub(r"\r\n?", "\n", text))


@contextmanager
def _reading(draft: Draft, name: str) -> Iterator[None]:
    draft.source = name
    try:
        yield
    except MisreadError as error:
        raise refusal(name, f"{error}.", "Correct it there.") from None
    except RecursionError:
        raise refusal(name, "it is nested too deeply.", "Check its anchors and brackets.") from None
    except yaml.YAMLError as error:
        # PyYAML's own message quotes the line, which may hold a credential.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        problem = getattr(error, "problem", None) or getattr(error, "reason", "")
        raise refusal(name, f"it is not valid YAML{where}: {problem}.", "Correct it there.") from None
