"""The project's own files: its settings without their secrets, and what those name."""

import io
import os
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from ..images.builds import Build
from ..importing.credentials import is_credential
from ..offline import LEFT_OUT
from ..project.files import Project, child, entries
from ..project.python_toolchain import with_pip
from ..runs.run import Run
from ..spec.problems import FROM_PROJECT, refusal
from ..spec.settings import Settings
from ..targets.backend import Stack
from ..text import SECRET_FILE, decoded
from ..volumes import sources
from .contents import Contents

_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----\s+[\w+/:-]{9}|client-key-data: *\S")
_LARGEST_KEY_FILE = 1 << 16
# Settings that name a file.
_PUBLIC_FILES = ("known_hosts", "ssh_config", "ca")
_SECRET_FILES = ("key", "kubeconfig")
_KEY_MATERIAL = ("encryptionsalt", "encryptedkey", "secretsprovider")
_PASSWORD = re.compile(r"password|sudoPassword|keyPassphrase")
# A token may stand alone, as the user of an address.
_LOGIN = re.compile(r"https?://(?!\$\{)[^/\s@]+@")
_COMMENT = re.compile(r"(?m)(?<!\S)#.*$")
_ASSIGNED = re.compile(r"(?i)(password|passphrase|secure|secret|token|encryptionsalt)\w*\s*[:=]\s*\S")


class ProjectFiles:
    def __init__(self, contents: Contents, project: Project, stack: Stack, output: Path) -> None:
        self._contents, self._project, self._stack, self._output = contents, project, stack, output
        named = [value for key, value in _texts(stack.settings) if key in _SECRET_FILES and "\n" not in value]
        self._secret_files = {os.path.realpath(stack.path(value)) for value in named}

    def add(self, runs: Mapping[str, Run]) -> None:
        stack = self._stack
        for file in sorted(stack.folder.glob("*.py")):
            self.add_file(file)
        for key, value in _texts(stack.settings):
            if key in _PUBLIC_FILES and stack.path(value).is_file():
                self.add_file(stack.path(value))
        for run in runs.values():
            self._add_job(run)
        for build in {run.build.name: run.build for run in runs.values() if run.build}.values():
            self._add_build(build)
        for name, volume in stack.settings.volumes.items():
            for place, source in volume.files.items():
                self._add_data(f"volumes.{name}.files.{place}", stack.path(source))
        for file in (self._project.file, self._project.stack_file(stack.name)):
            if file.exists():
                self._add_settings(file)
        for path in sorted(filter(os.path.isfile, self._secret_files)):
            self._note_secret(Path(path))

    def add_file(self, path: Path, content: bytes | None = None, executable: bool = False) -> None:
        """`content` is the file as it was when the run's id was worked out."""
        if not (name := self._name_of(path)):
            return
        with path.open("rb") if content is None else io.BytesIO(content) as file:
            start = file.read(_LARGEST_KEY_FILE)
        is_secret_by_name = os.path.realpath(path) in self._secret_files or SECRET_FILE.fullmatch(path.name)
        if is_secret_by_name or _PRIVATE_KEY.search(start):
            self._note_secret(path)
        elif content is None:
            self._contents.files.setdefault(name, path)
        else:
            self._contents.place(name).write_bytes(content)
            self._contents.files[name].chmod(0o755 if executable else 0o644)

    def _add_job(self, run: Run) -> None:
        job, stack = run.job, self._stack
        if run.requirements:
            if run.requirements.logins or any(map(looks_secret, run.requirements.packages.splitlines())):
                remedy = "Take it out, and set the index as a secret under target.packages.pipExtraIndexes."
                message = f"{job.requirements} holds a login, and a bundle takes no secret."
                raise refusal(f"jobs.{run.name}.requirements", message, remedy)
            for path in run.requirements.files:
                self.add_file(path)
        if not run.snapshot:
            return
        script = stack.path(job.script.replace("$${", "${")) if job.script else None
        folder = Path(os.path.abspath(stack.path(job.code) if job.code else script.parent if script else stack.folder))
        if self._output.is_relative_to(folder):
            message = f"{self._output.name} would lie in the code of {run.name}, and be shipped with it."
            raise refusal("", message, f"Name a file outside {folder}.")
        if self._name_of(folder):
            for name in run.snapshot.listing:
                self.add_file(folder / name, run.snapshot.read(name), run.snapshot.is_executable(name))

    def _add_build(self, build: Build) -> None:
        """The far side builds nothing, but works the image's name out from these files, so none may be missing."""
        if not (context := build.context) or not self._name_of(context.folder):
            return
        written = build.image.dockerfile or "Dockerfile"
        for file in (self._stack.path(written), context.folder / written, context.folder / ".dockerignore"):
            for path in filter(Path.is_file, (file, Path(f"{file}.dockerignore"))):
                self.add_file(path)
        for entry, described in {".": "folder", **context.entries}.items():
            path, name = context.folder / entry, self._name_of(context.folder / entry) or ""
            if described == "folder":
                self._contents.folders += [name] if name != "project/." else []
                continue
            if not (is_link := path.is_symlink()):
                self.add_file(path)
            if is_link or name not in self._contents.files:
                message = f"{entry} {'is a link' if is_link else 'holds secrets'}, which a bundle cannot carry."
                remedy = "Put the file itself there." if is_link else "List it in .dockerignore."
                raise refusal(f"images.{build.name}.context", message, remedy)

    def _add_data(self, at: str, source: Path) -> None:
        if not self._name_of(source):
            return
        try:
            found = list(islice(sources.named(".", source), sources.MAX_FILES + 1))
            if len(found) > sources.MAX_FILES:
                raise refusal(at, f"{source} holds more than {sources.MAX_FILES:,} files.", sources.TOO_MANY)
            for _, file in found:
                self.add_file(Path(file.path))
        except OSError as error:
            raise refusal(at, f"{error.filename} cannot be read: {error.strerror}.", FROM_PROJECT) from None

    def _add_settings(self, file: Path) -> None:
        if name := self._name_of(file):
            text, left_out = redacted(decoded(file.read_bytes()))
            self._contents.place(name).write_bytes(text.encode())
            self._contents.notes += [f"{file.name}: {path} is a secret, and must be set again." for path in left_out]

    def _name_of(self, path: Path) -> str | None:
        """Its path in the bundle. The far side's other folders are not ours to write to."""
        whole, top = Path(os.path.abspath(path)), Path(os.path.abspath(self._stack.folder))
        if whole.is_relative_to(top):
            return f"project/{whole.relative_to(top).as_posix()}"
        self._contents.notes.append(f"{whole} is outside the project, and not in the bundle. Copy it along.")
        return None

    def _note_secret(self, path: Path) -> None:
        shown = path.relative_to(self._stack.folder) if path.is_relative_to(self._stack.folder) else path
        self._contents.notes.append(f"{shown} holds secrets, and is not in the bundle. The far side needs its own.")


def _texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each text in the settings, with the name of its field."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, BaseModel | Settings):
        for name, each in vars(value).items():
            yield from _texts(each, name)
    elif isinstance(value, Mapping | tuple | list):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(each, key)


def looks_secret(text: str) -> bool:
    """`${TOKEN}` in an address is only a name."""
    text = re.sub(r"//[^/\s@]*\$\{\w+\}[^/\s@]*@", "//", text)
    return is_credential("", text) or bool(_LOGIN.search(text))


def redacted(text: str) -> tuple[str, list[str]]:
    """Return the new text, and the paths of the settings that were left out.

    The project's virtualenv becomes .venv, which is the one that loading makes, and its toolchain pip.
    """
    document = yaml.compose(text, yaml.SafeLoader)
    secrets = dict(_secrets(document, (), set()))
    changes = dict.fromkeys(secrets, f'"{LEFT_OUT}"')
    changes |= {node: '""' for key in _KEY_MATERIAL if (node := child(document, key))}
    options = entries(child(child(document, "runtime"), "options"))
    for key, wanted in {"virtualenv": ".venv", "toolchain": "pip"}.items():
        if key in options and options[key].value != wanted:
            changes[options[key]] = f'"{wanted}"'
    for node in sorted(changes, key=lambda each: -each.start_mark.index):
        in_block = isinstance(node, yaml.MappingNode) and not node.flow_style
        start, end = node.start_mark.index, (node.value[-1][1] if in_block else node).end_mark.index
        old = text[start:end]
        anchor = re.match(r"(&\S+\s+)?", old)
        assert anchor
        text = text[:start] + anchor[0] + changes[node] + old[len(old.rstrip()) :] + text[end:]
    return with_pip(_without_telling_comments(text)), list(secrets.values())


def _secrets(node: yaml.Node | None, path: tuple[str, ...], seen: set[int]) -> Iterator[tuple[yaml.Node, str]]:
    """An anchor's value may be harmless where it is written and a password where it is used, so only loops are cut."""
    if node is None or id(node) in seen or path[:1] in [(key,) for key in _KEY_MATERIAL]:
        return
    shown = ".".join(path[1:] if path[:1] == ("config",) else path).replace(".[", "[")
    if list(entries(node)) == ["secure"]:
        yield node, shown
    elif isinstance(node, yaml.ScalarNode):
        name = path[-1] if path else ""
        named_freely = path[-2:-1] == ("env",) or (path[:1] == ("config",) and not shown.startswith("trainup:"))
        by_name = _PASSWORD.fullmatch(name) or (named_freely and is_credential(name.rpartition(":")[2], node.value))
        if node.value and (by_name or looks_secret(node.value)):
            yield node, shown
    else:
        is_list = isinstance(node, yaml.SequenceNode)
        inner = {f"[{at}]": each for at, each in enumerate(node.value)} if is_list else entries(node)
        for key, each in inner.items():
            yield from _secrets(each, (*path, key), seen | {id(node)})


def _without_telling_comments(text: str) -> str:
    """People keep an old password by commenting it out."""
    scalars = [token for token in yaml.scan(text, yaml.SafeLoader) if isinstance(token, yaml.ScalarToken)]

    def kept(comment: re.Match[str]) -> str:
        telling = looks_secret(comment[0]) or _ASSIGNED.search(comment[0])
        in_value = telling and any(each.start_mark.index <= comment.start() < each.end_mark.index for each in scalars)
        return "#" if telling and not in_value else comment[0]

    return _COMMENT.sub(kept, text)
