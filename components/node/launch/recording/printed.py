"""The metrics and the progress in the lines that a script prints."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Dict, Optional, Tuple

Reading = Tuple[Optional[float], Dict[str, float]]
"""The step, if it is known, and the metrics by name."""

_WIDEST = 2000
_WORDS = (
    "loss|acc|accuracy|ppl|perplexity|f1|bleu|rouge|rougel|wer|cer|psnr|ssim|auc|iou|miou|map|mse|rmse|mae|top1|top5"
    "|reward|recall|score"
)
_SIGNS = ("step", "iter", "epoch", *_WORDS.split("|"))
_IS_METRIC = re.compile(
    rf"(?:^|[_/.-])(?:{_WORDS})[@_]?\d*(?:$|/|_(?:step|epoch)$)|^loss_(?!scal|weight|coef)", re.IGNORECASE
)
_COUNTERS = ("global_step", "step", "iteration", "iter", "epoch")
_NO_METRICS = {*_COUNTERS, "batch", "rank", "local_rank", "node", "gpu", "pid", "v_num", "from", "to"}
_WHOLE = r"\d{1,3}(?:,\d{3}){1,4}\b|\d{1,15}"
_COUNTER = re.compile(rf"\b({'|'.join(_COUNTERS)})['\"]?[ =:#\[]{{0,8}}'?((?:{_WHOLE})(?:\.\d+)?)", re.IGNORECASE)
_PARTS = "training|train|validation|valid|val|eval|test"
# Such as "[val]" or "Test set:", which says whose the metrics after it are.
_PART = re.compile(rf"(?<![\w/.-])({_PARTS})(?:uation|uating|ing| set)?(?:[\]:]| epoch\b)", re.IGNORECASE)
_PAIR = re.compile(
    rf"(?<![\w/.@-])((?:(?:best|min|average|avg|mean) )?(?:(?:{_PARTS}|d|g) )?[a-z][\w/.@-]{{0,80}})"
    r"['\"]?(\s{0,40}[=:]\s{0,12}|\s{1,12})(?:['\"]|tensor\(\[?|np\.float\d+\()?"
    # Not the start of a date, a time, a version, a fraction, a number with commas or a progress bar.
    r"([-+]?(?:(?:\d{1,60}(?:\.\d{1,20})?|\.\d{1,20})(?:e[-+]?\d{1,3})?(?![-:./]?\d|,\d{3}\b|%\|)|(?:nan|inf)\b))",
    re.IGNORECASE,
)
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_FRACTION = re.compile(
    rf"(?:\b([A-Za-z_]{{1,30}})[ =:#\[(]{{0,8}}|(?<![\w/.,-]))({_WHOLE}) ?/ {{0,8}}({_WHOLE})(?![\w/-]|\.\d| \d\d:\d\d)"
)
_NO_PROGRESS = re.compile(rf"rank|node|gpus?|worker|process|world|correct|attempt|retry|try|{_WORDS}", re.IGNORECASE)


def is_well_known(name: str) -> bool:
    return bool(_IS_METRIC.search(name))


def lines_of(text: str) -> list[str]:
    """Each state of a progress bar is a line."""
    return [line[:_WIDEST] for line in _COLOUR.sub("", text).splitlines()]


def metrics_in(line: str) -> Reading | None:
    """A line counts if it has a step or a well-known metric. One that is indented like source code does not."""
    if not any(map(line.lower().__contains__, _SIGNS)) or re.match(r"(\[rank\d+\]: )? {4}\S", line):
        return None
    counters = {name.lower(): float(number.replace(",", "")) for name, number in reversed(_COUNTER.findall(line))}
    found = {}
    for pair in _PAIR.finditer(line):
        words, between, number = pair[1].lower().split(" "), pair[2], pair[3]
        # In "sent 3 files", sent is no metric. And a best value begins as infinity.
        is_a_count = not between.strip() and number.isdigit() and not is_well_known(words[-1])
        if words[-1] in _NO_METRICS or is_a_count or ("inf" in number.lower() and re.search("best|m(in|ax)", words[0])):
            continue
        parts = [part.lower() for part in _PART.findall(line, 0, pair.start())[-1:]]
        if parts and not parts[0].startswith("train") and not re.search(_PARTS, pair[1].lower()):
            words[:0] = parts
        found["_".join(words)] = float(number)
    if not found or not (counters or any(map(is_well_known, found))):
        return None
    return next((counters[name] for name in _COUNTERS if name in counters), None), found


@dataclass
class _Count:
    first: int
    first_at: float
    done: int
    at: float
    repeats: bool = False


class Progress:
    """Of all the counts N/M that a script prints, follows the one for the whole run."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, int], _Count] = {}

    def hear(self, line: str, at: float) -> None:
        for label, done_text, total_text in _FRACTION.findall(line) if "/" in line else ():
            key, done = (label.lower(), int(total_text.replace(",", ""))), int(done_text.replace(",", ""))
            if done > key[1] or key[1] < 2 or _NO_PROGRESS.fullmatch(label):
                continue
            count = self._counts.pop(key, None) or _Count(done, at, done, at)
            if done < count.done / 2:  # not just another rank that is a little behind
                count = _Count(done, at, done, at, repeats=True)
            elif done > count.done:
                count.done, count.at = done, at
            self._counts[key] = count
            if len(self._counts) > 64:
                del self._counts[next(iter(self._counts))]

    def latest(self) -> dict[str, float | None] | None:
        """Epochs come before all else, and the batches of an epoch, which begin again and again, after it."""

        def rank(key: tuple[str, int]) -> tuple[bool, bool, float, float]:
            count = self._counts[key]
            return key[0] == "epoch", not count.repeats and count.done < key[1], count.at - count.first_at, count.at

        if not self._counts:
            return None
        key = max(reversed(self._counts), key=rank)
        count, total = self._counts[key], key[1]
        pace = (count.at - count.first_at) / (count.done - count.first) if count.done > count.first else 0
        return {"done": count.done, "total": total, "endsAt": count.at + pace * (total - count.done) if pace else None}
