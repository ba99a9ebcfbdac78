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
LEGEND = {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": 8, "frameon": False}  # beside the curves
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

    columns = 1 if len(pictures) == 1 else 2 if len(pictures) <= 6 else 3
    rows = math.ceil(len(pictures) / columns)
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure((1 + 6 * columns, 0.4 + 3.2 * rows), layout="constrained")
        figure.suptitle(textwrap.fill(title, 15 + 65 * columns), fontweight="bold")
        for place, picture in enumerate(pictures, 1):
            _panel(figure.add_subplot(rows, columns, place), picture)
        try:
            figure.savefig(path, dpi=120, metadata=METADATA[Path(path).suffix.lower()])
        except OSError as error:
            raise Invalid(f"--save-plot can't write {path}: {error.strerror}.") from None


def _panel(axes: Any, picture: Picture) -> None:
    leading = [series.label for series in picture.series if series.like is None]
    colours = {label: COLOURS[i % len(COLOURS)] for i, label in enumerate(leading)}
    legend = {
        series.label: _draw(axes, picture, series, colours[series.like or series.label]) for series in picture.series
    }
    labels = list(dict.fromkeys(label for label, _ in picture.markers))
    for label, x in picture.markers:
        line = axes.axvline(x, color="0.2", linewidth=1, linestyle=DASHES[labels.index(label) % len(DASHES)])
        legend[picture.marker_label(label)] = line
    axes.set(title=textwrap.fill(one_line(picture.title), 60), xlabel=picture.x_label, ylabel=picture.y_label)
    for is_log, scale, axis in (
        (picture.is_log_x, axes.set_xscale, axes.xaxis),
        (picture.is_log_y, axes.set_yscale, axes.yaxis),
    ):
        if is_log:
            scale("log")
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")
    if picture.categories:
        is_crowded = sum(map(len, picture.categories)) > 45
        axes.set_xticks(range(len(picture.categories)), map(one_line, picture.categories), rotation=45 * is_crowded)
    elif all(np.all(np.mod(series.x, 1) == 0) for series in picture.series) and not picture.is_log_x:
        axes.locator_params("x", integer=True)
    if picture.y_label in ("density", "probability"):
        axes.set_ylim(bottom=0)
    if list(legend) != [picture.y_label]:
        axes.legend(legend.values(), [f" {one_line(label)}" for label in legend], **LEGEND)


def _draw(axes: Any, picture: Picture, series: Series, colour: str) -> Any:
    if series.kind == "line":
        return axes.plot(series.x, series.y, color=colour, linewidth=1.6, marker="." * (2 < len(series.x) < 25))[0]
    if series.kind == "area":
        return axes.fill_between(series.x, series.y, color=colour, alpha=0.3, linewidth=0)
    x, width = picture.beside(series)
    if series.kind == "bars":
        return axes.bar(x, series.y, width, color=colour, alpha=0.7)
    return axes.plot(x, series.y, "o", color=colour, markersize=5 if len(x) < 100 else 2.5, alpha=0.8)[0]
