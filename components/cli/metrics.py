"""`trainup metrics`."""

import json
import math
import shutil
import sys
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import cycle
from statistics import fmean

from ..node.errors import listing
from ..node.launch.recording.results import numbers
from ..results.series import Reader, Series
from ..spec.problems import nearest, refusal
from . import report
from .stacks import Observed

_PLOTS_SHOWN = 6
_HEIGHT = 18
_MARKERS = "*+ox#%@="


def show(observed: Observed, jobs: Sequence[str], names: Sequence[str], *, as_json: bool) -> None:
    by_run: dict[str, dict[str, Series]] = {}
    with observed.backend:
        for status in observed.executions(jobs).values():
            (reader := Reader(observed.backend, status)).update()
            last = {name: Series("count", [(1, value)]) for name, value in numbers(status.metrics)}
            by_run[status.name] = last | reader.series()
    known = sorted(dict.fromkeys(name for each in by_run.values() for name in each), key=report.importance)
    for name in names:
        if not any(name == each or fnmatchcase(each, name) for each in known):
            raise refusal("--metric", f"there is no metric {name}.", nearest(name, known, "metrics"))
    chosen = [each for each in known if not names or any(name == each or fnmatchcase(each, name) for name in names)]
    if as_json:
        data = {run: {name: _data(own[name]) for name in chosen if name in own} for run, own in by_run.items()}
        print(json.dumps(data))
        return
    plots: dict[tuple[str, str], dict[str, Series]] = {}
    for name in chosen:
        for run, series in ((run, own[name]) for run, own in by_run.items() if name in own):
            title, _, gpu = name.partition("/") if series.axis == "second" else (name, "", "")
            plots.setdefault((title, series.axis), {})[f"{run} {gpu}".rstrip()] = series
    curves = [key for key, lines in plots.items() if any(len(each.points) > 1 for each in lines.values())]
    shown = curves if names else curves[:_PLOTS_SHOWN]
    for key in shown:
        print(_plot(*key, plots[key]))
    rows = ([name, *(_last(own.get(name)) for own in by_run.values())] for name in chosen)
    report.print_columns([["LATEST", *by_run], *rows] if chosen else [[f"No metrics were found in {listing(by_run)}."]])
    if hidden := curves[len(shown) :]:
        print(f"\nNot plotted: {listing((title for title, _ in hidden), 20)}. --metric NAME plots one.")


def _data(series: Series) -> dict[str, object]:
    points = [[int(x) if x == int(x) else x, y if math.isfinite(y) else str(y)] for x, y in series.points]
    return {"axis": series.axis, "points": points}


def _last(series: Series | None) -> str:
    return report.number(series.points[-1][1], 6) if series else "-"


def _plot(title: str, axis: str, lines: Mapping[str, Series]) -> str:
    import plotext  # Slow to import.

    width, is_coloured = min(shutil.get_terminal_size().columns, 160), sys.stdout.isatty()
    plotext.terminal.limit(False, False)
    figure = plotext.figure
    figure.clear()
    figure.plot_size(width, _HEIGHT)
    figure.theme("simple")
    figure.title(report.printable(title))
    figure.label(axis)
    legend = []
    for (label, series), marker in zip(lines.items(), cycle(_MARKERS)):
        if points := [point for point in series.points if abs(point[1]) < 1e300]:
            # The means of neighbours, where there are more points than a terminal can show.
            many = math.ceil(len(points) / width)
            groups = [points[start : start + many] for start in range(0, len(points), many)]
            xs, ys = ([fmean(point[at] for point in group) for group in groups] for at in (0, 1))
            signal = figure.signal(xs, ys, marker=marker)
            signal.lines()
            figure.draw(signal)
            legend.append(f"{marker} {label}")
    # Below the plot, since a legend within it would cover the start of a falling loss.
    drawn = figure.build().string(colorless=not is_coloured).rstrip() if legend else f"{title} has no finite value."
    return f"{drawn}\n{'   '.join(legend)}\n"
