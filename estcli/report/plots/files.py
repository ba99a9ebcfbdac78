"""Pictures as panels of one PNG, SVG or PDF file."""

from __future__ import annotations

import importlib.util
import math
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from estcli.errors import Invalid
from estcli.picture import Picture, Series
from estcli.report.text import one_line

# What each format would otherwise stamp with the time, so that the same call writes the same file.
METADATA: dict[str, dict[str, None]] = {".png": {}, ".svg": {"Date": None}, ".pdf": {"CreationDate": None}}
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f7f7f", "#000000")
DASHES = ("--", ":", "-.", (0, (8, 2)))
GREY = "0.45"
MARKS = {"points": ("o", 5), "ticks": ("|", 7), "levels": ("D", 6), "above": ("^", 6), "below": ("v", 6)}
BESIDE = {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": 8, "frameon": False}  # places for a legend
INSIDE = {"loc": "best", "fontsize": 7, "edgecolor": "none", "framealpha": 1}
STYLE: Any = {
    "text.parse_math": False,  # a $ in a title is text
    "svg.hashsalt": "estcli",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def check_destination(path: str) -> None:
    if Path(path).suffix.lower() not in METADATA:
        raise Invalid(f"--save-plot writes .png, .svg or .pdf files, and {path} is none of them.")
    if not Path(path).parent.is_dir():
        raise Invalid(f"--save-plot can't write {path}: its folder doesn't exist.")
    if importlib.util.find_spec("matplotlib") is None:
        raise Invalid("--save-plot needs matplotlib: install estcli[plot]. --plot draws in the terminal without it.")


def save(pictures: Sequence[Picture], path: str, title: str) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    large, small = ([picture for picture in pictures if picture.is_small == is_small] for is_small in (False, True))
    columns = 1 if len(large) <= 1 and len(small) <= 3 else 2 if len(large) <= 6 else 3
    across = math.ceil(len(small) / (math.ceil(len(small) / (2 + columns)) or 1)) or 1
    rows = [large[i : i + columns] for i in range(0, len(large), columns)]
    rows += [small[i : i + across] for i in range(0, len(small), across)]
    heights = [2.5 if row[0].is_small else 4.4 if any(picture.below for picture in row) else 3.2 for row in rows]
    width = max(1 + 6 * columns if len(large) > 1 else 8, 2.9 * across)
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure((width, 0.4 + sum(heights)), layout="constrained")
        figure.suptitle(textwrap.fill(title, int(10 * width)), fontweight="bold")
        for strip, row in zip(
            figure.subfigures(len(rows), height_ratios=heights, squeeze=False).flat, rows, strict=True
        ):
            grid = strip.add_gridspec(2, across if row[0].is_small else min(columns, len(large)), height_ratios=[3, 1])
            for i, picture in enumerate(row):
                axes = strip.add_subplot(grid[0 if picture.below else slice(None), i])
                _panel(axes, picture)
                if picture.below:
                    _panel_below(strip.add_subplot(grid[1, i], sharex=axes), axes, picture)
        try:
            figure.savefig(path, dpi=120, metadata=METADATA[Path(path).suffix.lower()])
        except OSError as error:
            raise Invalid(f"--save-plot can't write {path}: {error.strerror}.") from None


def _panel_below(axes: Any, above: Any, picture: Picture) -> None:
    assert picture.below is not None
    _panel(axes, picture.below._replace(title=""), has_legend=False)
    axes.margins(y=0.15)
    above.set_xlabel("")
    above.tick_params(labelbottom=False)


def _panel(axes: Any, picture: Picture, has_legend: bool = True) -> None:
    leading = [series.label for series in picture.series if series.like is None and series.kind != "guide"]
    colours = {label: COLOURS[i % len(COLOURS)] for i, label in enumerate(leading)}
    legend = dict.fromkeys(leading)  # these come first
    for series in picture.series:
        is_repeated = legend.get(series.label) is not None  # for each group, so its key has no group's colour
        legend[series.label] = _draw(axes, picture, series, colours.get(series.like or series.label, GREY))
        if is_repeated:
            legend[series.label] = _draw(axes, picture, series._replace(y=np.asarray(series.y) * np.nan), GREY)
    legend.pop("", None)
    labels = list(dict.fromkeys(label for label, _ in picture.markers))
    for label, x in picture.markers:
        line = axes.axvline(x, color="0.2", linewidth=1, linestyle=DASHES[labels.index(label) % len(DASHES)])
        legend[picture.marker_label(label)] = line
    title = textwrap.fill(one_line(picture.title), 32 if picture.is_small else 60)
    axes.set(title=title, xlabel=picture.x_label, ylabel=picture.y_label)
    _mark_axes(axes, picture)
    if picture.is_small:  # the title names its one curve
        legend.pop(picture.series[0].label)
    if has_legend and legend and list(legend) != [picture.y_label]:
        place = INSIDE if picture.is_small else BESIDE
        axes.legend(legend.values(), [f" {one_line(label)}" for label in legend], **place)


def _mark_axes(axes: Any, picture: Picture) -> None:
    for is_log, scale, axis in (
        (picture.is_log_x, axes.set_xscale, axes.xaxis),
        (picture.is_log_y, axes.set_yscale, axes.yaxis),
    ):
        if is_log:
            scale("log")
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")
    if picture.categories:
        is_crowded = sum(map(len, picture.categories)) > (25 if picture.is_small else 45)
        axes.set_xticks(range(len(picture.categories)), map(one_line, picture.categories), rotation=45 * is_crowded)
    elif not picture.is_log_x:
        is_whole = all(np.all(np.mod(series.x, 1) == 0) for series in picture.series)
        axes.locator_params("x", integer=is_whole, nbins=5 if picture.is_small else "auto")
    if picture.y_label in ("density", "probability"):
        axes.set_ylim(0, axes.get_ylim()[1] * (1.2 if picture.is_small else 1))  # with room for the legend


def _draw(axes: Any, picture: Picture, series: Series, colour: str) -> Any:
    match series.kind:
        case "line":
            return axes.plot(series.x, series.y, color=colour, linewidth=1.6, marker="." * (2 < len(series.x) < 25))[0]
        case "steps":
            return axes.step(series.x, series.y, where="post", color=colour, linewidth=1.1)[0]
        case "guide":
            return axes.plot(series.x, series.y, color=GREY, linewidth=0.8, zorder=1)[0]
        case "area":
            return axes.fill_between(series.x, series.y, color=colour, alpha=0.3, linewidth=0)
        case "band":
            return axes.fill_between(series.x, *series.y, color=colour, alpha=0.18, linewidth=0)
        case "ranges":
            return axes.vlines(series.x, *series.y, color=colour, linewidth=1.2)
    x, width = picture.beside(series)
    if series.kind == "bars":
        return axes.bar(x, series.y, width, color=colour, alpha=0.7)
    shape, size = MARKS[series.kind]
    count = sum(len(other.x) for other in picture.series if other.kind in ("points", "above", "below"))
    is_dense = count >= 100 and series.kind not in ("levels", "ticks")
    style = {
        "markersize": size / (1 + 0.7 * is_dense),
        "alpha": 0.55 if is_dense else 0.8,
        "zorder": 1.5 + (series.kind == "levels"),
    }
    is_open = series.kind in ("above", "below")
    return axes.plot(x, series.y, shape, color=colour, markerfacecolor="none" if is_open else colour, **style)[0]
