"""Whether the edits since an execution matter to it: its settings, and the shipped files that it has used."""

import hashlib
import os
import posixpath
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property

from ..node.errors import listing
from ..node.usage import Usage, all_folders_of, folders_of
from .run import NOT_IN_ID, Run
from .status import RunStatus

Listing = Mapping[str, str]
"""As `Snapshot.listing`."""

SETTLES_WITHIN = 600
"""Seconds. Until then a run may not have come to all its code, and has little to lose."""
_PROSE = re.compile(r"(?i).*\.(md|rst|adoc|pdf)|(.*/)?(readme|notes?|todo|license|changelog)(\.txt)?")
_JUST_BEGUN = "edited, and the run has only just begun"
_LARGEST_TEXT = 1 << 20
_EMPTY = hashlib.sha256().hexdigest()
_WORD = re.compile(rb"[\w.+-]+")
# Neither $* nor the *) of a case.
_GLOB = re.compile(rb"(?<![\w.$*-])(?:([\w.-]++)/)?([\w.-]*+\*[\w.*-]*+)(?!\))")
_QUOTED_WORD = re.compile(rb"(?<![\w.+*-])\*?[\w.+-]++(?=['\"])")
_MODULE = re.compile(r"(.*?)(/__init__)?(\.py|\.pyc|(\.[\w-]+)?\.so)")


@dataclass(frozen=True)
class Edit:
    """How a job differs from its latest execution."""

    settings: tuple[str, ...] = ()
    counted: Mapping[str, str] = field(default_factory=dict)
    """The files whose change matters, each with the reason, which follows its name."""
    ignored: tuple[str, ...] = ()
    doubt: str = ""
    """Why any change counts."""
    before: Listing | None = None

    @property
    def matters(self) -> bool:
        return bool(self.settings or self.counted or self.doubt)

    @property
    def may_not_matter(self) -> bool:
        """It counts only because the run is too young to tell."""
        return not (self.settings or self.doubt) and set(self.counted.values()) == {_JUST_BEGUN}

    @property
    def names(self) -> list[str]:
        return [*self.settings, *self.counted]

    @property
    def why(self) -> str:
        by_reason = dict.fromkeys(self.counted.values())
        files = [f"{listing(name for name in self.counted if self.counted[name] == why)} ({why})" for why in by_reason]
        settings = [f"{listing(self.settings)} (changed in the settings)"] * bool(self.settings)
        return "; ".join([*settings, *files]) + f". Any change counts, since {self.doubt}" * bool(self.doubt)


def has_same_settings(run: Run, latest: RunStatus) -> bool:
    return bool(latest.origin and run.id_with(latest.origin.code) == latest.run_id)


def between(run: Run, latest: RunStatus, before: Listing | None) -> Edit:
    """For a run whose id is not that of `latest`. `before` is what that one was given, if it can be had."""
    if latest.origin is None:
        return Edit(doubt="an earlier release of trainup started its run")
    settings, now = tuple[str, ...](), run.listing
    if not has_same_settings(run, latest):
        old, new = latest.origin.settings, run.settings
        changed = (key for key in sorted({*old, *new} - NOT_IN_ID) if old.get(key) != new.get(key))
        settings = tuple(changed) or run.sealed or ("script",)
    if latest.origin.code == run.code_digest:
        return Edit(settings)
    if before is None:
        return Edit(settings, doubt="" if settings else "the code of its run is no longer on the target")
    never_began = latest.state in ("queued", "stopped") and not latest.started_at
    doubt = "" if settings or never_began else _doubt(latest)
    counted = Use(Usage(trees={""}) if doubt else latest.usage, run, latest.state == "failed").counted(before, now)
    others = [name for name in _differing(before, now) if name not in counted]
    if never_began or (not latest.ended and time.time() - (latest.started_at or 0) < SETTLES_WITHIN):
        why = "edited, and the run had not begun" if never_began else _JUST_BEGUN
        counted |= {name: why for name in others if not _PROSE.fullmatch(name)}
    return Edit(settings, counted, tuple(name for name in others if name not in counted), doubt, before)


def _differing(before: Listing, now: Listing) -> list[str]:
    return sorted([*(name for name, mark in now.items() if before.get(name) != mark), *(before.keys() - now.keys())])


def _doubt(latest: RunStatus) -> str:
    if problem := next((each.text for each in latest.events if each.kind == "used" and each.text), ""):
        return f"its run's files could not be watched: {problem}"
    if not latest.started_at or not any(each.kind == "used" for each in latest.events):
        return "its run has not said which files it uses"
    return "" if latest.knows_all_use or not latest.ended else "not all of its nodes could say which files they used"


@dataclass
class Use:
    """`run` has the files that were opened, as far as they have not changed."""

    usage: Usage
    run: Run
    has_failed: bool = False

    def reads(self, name: str) -> bool:
        return name in self.usage.opened or name == self.run.script or self.usage.is_in_tree(name)

    def counted(self, before: Listing, now: Listing) -> dict[str, str]:
        folders = [all_folders_of(files) for files in (before, now)]
        reasons = {}
        for name in _differing(before, now):
            how = "new" if name not in before else "removed" if name not in now else "changed"
            if self.usage.is_in_tree(name):
                reasons[name] = how
            elif how != "new" and self.reads(name):
                reasons[name] = f"{how}, and used by the run"
            elif how == "new" and self.has_failed:
                reasons[name] = "new since the run failed"
            elif how != "changed" and (why := self._found(name, folders[how == "removed"])):
                reasons[name] = f"{how}, and {why}"
            elif how == "changed" and (why := self._noticed(name, before[name], now[name])):
                reasons[name] = why
        return reasons

    def _noticed(self, name: str, before: str, now: str) -> str:
        """Why an edit matters to a run that was not seen to open the file."""
        is_named = _word_of(name) in self._words_outside
        if is_named and self.run.snapshot and os.fsencode(self.run.snapshot.folder) in self._text_outside:
            return "changed, and perhaps read from the project's own folder"
        if len(before) <= len(_EMPTY):  # A release's short digests tell no more.
            return ""
        is_tested = is_named or name in self.usage.looked_up
        if before[:1] != now[:1] and (is_tested or self.has_failed):
            return "its mode has changed"
        return "emptied or filled, and looked for by the run" * (is_tested and _EMPTY in (before[1:], now[1:]))

    def _found(self, name: str, other_folders: set[str]) -> str:
        """Why the run would notice a file that one side has and the other lacks, perhaps with its folder."""
        usage = self.usage
        paths = [path for path in (*folders_of(name)[1:], name) if path not in other_folders]
        module = _MODULE.fullmatch(name)
        if module and not usage.imported.isdisjoint([module[1], *paths]):
            return "named like a module that the run imports"
        if any(posixpath.dirname(path) in usage.listed or self._may_be_globbed(path) for path in paths):
            return "in a folder that the run listed"
        if not usage.looked_up.isdisjoint(paths):
            return "looked for by the run"
        # Only Python says what it has looked for in vain. A shell may put a name together, as in $NAME.env.
        words, stem = {_word_of(path) for path in paths}, _word_of(posixpath.splitext(name)[0])
        is_named = words & (self._words_outside | self._quoted) or (
            usage.opened_outside and stem in self._words_outside
        )
        return "named in the run's code or settings" * bool(is_named)

    def _may_be_globbed(self, path: str) -> bool:
        """In a folder that Python has listed for its imports, and another program perhaps too."""
        folder, own = posixpath.split(path)
        if folder not in self.usage.maybe_listed:
            return False
        if (folder, posixpath.splitext(own)[1]) in self._kinds_found_outside or self._words_outside & {b"ls", b"find"}:
            return True
        return any(
            fnmatchcase(own, pattern) and above in ("", posixpath.basename(folder)) for above, pattern in self._globs
        )

    @cached_property
    def _kinds_found_outside(self) -> set[tuple[str, str]]:
        unnamed = (name for name in self.usage.opened_outside if _word_of(name) not in self._words_outside)
        return {(posixpath.dirname(name), posixpath.splitext(name)[1]) for name in unnamed}

    @cached_property
    def _texts(self) -> dict[str, bytes]:
        code = self.run.snapshot
        return (
            {name: code.glance(name, _LARGEST_TEXT) for name in self.usage.opened & code.listing.keys()} if code else {}
        )

    @cached_property
    def _text_outside(self) -> bytes:
        """The settings, and what other programs than Python have read."""
        settings = (
            each.encode(errors="replace") for each in (*self.run.command, *self.run.args, *self.run.env.values())
        )
        read = (text for name, text in self._texts.items() if name in self.usage.opened_outside and name[-3:] != ".py")
        return b"\n".join([*settings, *(text for text in read if b"\0" not in text)])

    @cached_property
    def _words_outside(self) -> set[bytes]:
        return set(_WORD.findall(self._text_outside))

    @cached_property
    def _quoted(self) -> set[bytes]:
        """In Python's sources, for a library or a program to which it passes a name."""
        return {word for name, text in self._texts.items() if name[-3:] == ".py" for word in _QUOTED_WORD.findall(text)}

    @cached_property
    def _globs(self) -> set[tuple[str, str]]:
        """Each with the name of its folder, if that is written out."""
        found = _GLOB.findall(self._text_outside) + [(b"", word) for word in self._quoted if word.startswith(b"*.")]
        return {(above.decode().strip("."), pattern.decode()) for above, pattern in found}


def _word_of(name: str) -> bytes:
    """The part of its name by which it is recognised in a text."""
    return b"".join(_WORD.findall(posixpath.basename(name).encode(errors="replace"))[-1:])
