"""Whether the edits since an execution matter to it: its settings, and the shipped files that it has used."""

import posixpath
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ..node.errors import listing
from ..node.usage import Usage, folders_of
from .run import NOT_IN_ID, Run
from .status import RunStatus

Listing = Mapping[str, str]
"""As `Snapshot.listing`."""

SETTLES_WITHIN = 600
"""Seconds. Until then a run may not have come to all its code, and has little to lose."""
_PROSE = re.compile(r"(?i).*\.(md|rst|adoc|pdf)|(.*/)?(readme|notes?|todo|license|changelog)(\.txt)?")
_LARGEST_TEXT = 1 << 20
_WORD = re.compile(rb"\*?[\w.+-]+")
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
    doubt = "" if settings else _doubt(latest)
    counted = Use(Usage(trees={""}) if doubt else latest.usage, run, latest.state == "failed").counted(before, now)
    others = [name for name in sorted({*before, *now}) if before.get(name) != now.get(name) and name not in counted]
    if not latest.ended and time.time() - (latest.started_at or 0) < SETTLES_WITHIN:
        counted |= {name: "edited, and the run has only just begun" for name in others if not _PROSE.fullmatch(name)}
    return Edit(settings, counted, tuple(name for name in others if name not in counted), doubt, before)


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
        folders = [{folder for name in files for folder in folders_of(name)} for files in (before, now)]
        reasons = {}
        for name in sorted(name for name in {*before, *now} if before.get(name) != now.get(name)):
            how = "new" if name not in before else "removed" if name not in now else "changed"
            if self.usage.is_in_tree(name):
                reasons[name] = how
            elif how != "new" and self.reads(name):
                reasons[name] = f"{how}, and used by the run"
            elif how == "new" and self.has_failed:
                reasons[name] = "new since the run failed"
            elif how != "changed" and (why := self._found(name, folders[how == "removed"])):
                reasons[name] = f"{how}, and {why}"
            elif how == "changed" and self.has_failed and before[name][0] != now[name][0]:
                reasons[name] = "its mode has changed since the run failed"
        return reasons

    def _found(self, name: str, other_folders: set[str]) -> str:
        """Why the run would notice a file that one side has and the other lacks, perhaps with its folder."""
        usage = self.usage
        paths = [path for path in (*folders_of(name)[1:], name) if path not in other_folders]
        places = {posixpath.dirname(path) for path in paths}
        module, ending = _MODULE.fullmatch(name), posixpath.splitext(name)[1]
        if module and not usage.imported.isdisjoint([module[1], *paths]):
            return "named like a module that the run imports"
        if not usage.listed.isdisjoint(places):
            return "in a folder that the run listed"
        if not usage.looked_up.isdisjoint(paths):
            return "looked for by the run"
        for place in places & usage.maybe_listed:
            if f"*{ending}".encode() in self._words or (place, ending) in self._kinds_opened_outside:
                return "in a folder that the run listed"
        # Only Python says what it has looked for in vain.
        words = (_WORD.findall(posixpath.basename(path).encode(errors="replace"))[-1:] for path in paths)
        return "named in the run's code or settings" * any(word in self._words for each in words for word in each)

    @cached_property
    def _kinds_opened_outside(self) -> set[tuple[str, str]]:
        return {(posixpath.dirname(name), posixpath.splitext(name)[1]) for name in self.usage.opened_outside}

    @cached_property
    def _words(self) -> set[bytes]:
        run, files = self.run, self.run.snapshot.files if self.run.snapshot else {}
        words = set(_WORD.findall(" ".join([*run.command, *run.args, *run.env.values()]).encode(errors="replace")))
        for name in self.usage.opened & files.keys():
            if len(files[name].content) > _LARGEST_TEXT:
                continue
            if name.endswith(".py"):
                words.update(_QUOTED_WORD.findall(files[name].content))
            elif name in self.usage.opened_outside:
                words.update(_WORD.findall(files[name].content))
        return words
