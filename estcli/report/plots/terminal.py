"""Pictures in characters."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np

from estcli.picture import Picture, Series
from estcli.report.text import one_line

HEIGHT, MAX_WIDTH, LABEL_WIDTH = 14, 72, 14
COLOURS = {"blue": 34, "red": 31, "green": 32, "magenta": 35, "yellow": 33, "cyan": 36}
MARGIN = 0.005  # of an axis, beyond the values
CHARACTERS = "*o+x#@%&"
SHADES, MARKERS = ".:", "|!I$"

PLAIN_KINDS = dict.fromkeys(("ticks", "levels", "above", "below"), "points") | {"band": "area", "guide": "area"}

Layer = tuple[str, str, np.ndarray, np.ndarray, str]


def draw(pictures: Sequence[Picture], width: int, is_ascii: bool, has_colour: bool) -> str:
    pictures = [own for picture in pictures for own in (picture, picture.below) if own]
    text = "\n\n".join(_drawn(picture, width, has_colour and not is_ascii, has_colour) for picture in pictures)
    plain = text.translate(str.maketrans("┌┐└┘─│‾", "++++-|-", "") | {0x2581: "_"}).encode("ascii", "replace").decode()
    return plain if is_ascii else text


def _drawn(picture: Picture, width: int, in_blocks: bool, has_colour: bool) -> str:
    """Without colour, each series has a character of its own."""
    from uniplot import plot_to_string

    columns = max(20, min(MAX_WIDTH, width - LABEL_WIDTH))
    shifts = [0.0 if picture.is_log_x else _origin([series.x for series in picture.series])]
    shifts.append(0.0 if picture.is_log_y else _origin([series.y for series in picture.series]))
    layers = _layers(picture, columns)
    characters, shades, markers = (cycle(choices) for choices in (CHARACTERS, SHADES, MARKERS))
    symbols = [next({"area": shades, "marker": markers}.get(kind, characters)) for _, kind, *_ in layers]
    names = list(dict.fromkeys(like for *_, like in layers))
    colours = [list(COLOURS)[names.index(like) % len(COLOURS)] for *_, like in layers]
    # Shading is drawn first, so that curves stay on top of it.
    order = sorted(range(len(layers)), key=lambda i: {"area": 0, "marker": 1, "points": 3}.get(layers[i][1], 2))
    x_range = (
        (-0.5, len(picture.categories) - 0.5) if picture.categories else _range([x[2] - shifts[0] for x in layers])
    )
    ranges = {"x": x_range, "y": _range([layer[3] - shifts[1] for layer in layers])}
    ranges = {
        axis: ends
        for (axis, ends), is_log in zip(ranges.items(), (picture.is_log_x, picture.is_log_y), strict=True)
        if not is_log
    }
    plot = plot_to_string(
        [layers[i][3] - shifts[1] for i in order],
        [layers[i][2] - shifts[0] for i in order],
        lines=[layers[i][1] != "points" for i in order],
        color=[colours[i] for i in order] if has_colour else False,
        character_set="braille" if in_blocks else "ascii",
        force_ascii_characters=[symbols[i] for i in order],
        width=columns,
        height=HEIGHT * 2 // 3 if picture.is_small else HEIGHT,
        x_as_log=picture.is_log_x,
        y_as_log=picture.is_log_y,
        x_gridlines=[],
        y_gridlines=[],
        **{
            f"{axis}_{name}": end
            for axis, ends in ranges.items()
            for name, end in zip(("min", "max"), ends, strict=True)
        },
    )
    plot = _with_ticks(plot, ranges, columns, bool(picture.categories))
    keys = [
        f"\x1b[{COLOURS[c]}m{'■' if in_blocks else s}\x1b[0m" if has_colour else s
        for c, s in zip(colours, symbols, strict=True)
    ]
    labels = [label + f" ({like})" * (sum(label == other[0] for other in layers) > 1) for label, *_, like in layers]
    legend = [f"  {key} {one_line(label)}"[: width + 9 * has_colour] for key, label in zip(keys, labels, strict=True)]
    x_label, y_label = (
        label + (f" - {shift:.15g}" if shift else "").replace("- -", "+ ")
        for label, shift in zip((picture.x_label, picture.y_label), shifts, strict=True)
    )
    if picture.categories:
        x_label += ": " + ", ".join(f"{i} = {name}" for i, name in enumerate(picture.categories))
    heading = [*textwrap.wrap(one_line(picture.title), width), one_line(y_label)[:width].rjust(columns + 2)]
    footing = [line.center(columns + 2).rstrip() for line in textwrap.wrap(one_line(x_label), columns)]
    return "\n".join([*heading, plot.rstrip(), *footing, *legend])


def _range(arrays: Sequence[np.ndarray]) -> tuple[float, float]:
    values = np.concatenate(arrays)
    low, high = np.nanmin(values), np.nanmax(values)
    margin = MARGIN * (high - low) or abs(high) / 2 or 1.0
    return float(low - margin), float(high + margin)


def _with_ticks(plot: str, ranges: Mapping[str, tuple[float, float]], columns: int, is_whole: bool) -> str:
    """On linear axes, in the place of uniplot's, which it rounds until they just differ: 0.5 and 1 to 0 and 1."""
    top, *rows, bottom, scale = plot.rstrip("\n").split("\n")
    if "y" in ranges:
        ticks = {len(rows) - 1 - place: text for place, text in _ticks(*ranges["y"], len(rows), 3, False)}
        rows = [f"{row[: row.rindex('│') + 1]} {ticks.get(i, '')}".rstrip() for i, row in enumerate(rows)]
    if "x" in ranges:
        scale = ""
        for place, text in _ticks(*ranges["x"], columns, 10, is_whole):
            start = max(place + 1 - len(text) // 2, 0)
            scale = scale.ljust(start) + text if not scale or start > len(scale) else scale
    return "\n".join([top, *rows, bottom, scale])


def _ticks(low: float, high: float, cells: int, spacing: int, is_whole: bool) -> list[tuple[int, str]]:
    """Round values about `spacing` cells apart or more, each with its cell."""
    least = max((high - low) * min(spacing / cells, 0.2), is_whole)
    step = min(x for x in 10.0 ** math.floor(math.log10(least)) * np.array([1, 2, 5, 10]) if x >= least)
    values = step * np.arange(math.ceil(low / step), math.floor(high / step) + 1)
    return [(min(int((x - low) / (high - low) * cells), cells - 1), f"{x + 0.0:.7g}") for x in values]


def _origin(arrays: Sequence[np.ndarray]) -> float:
    """A round number to measure from, where the values share so many digits that labels couldn't hold them."""
    values = np.concatenate([np.asarray(array, float).ravel() for array in arrays])
    values = values[np.isfinite(values)]
    if not len(values) or not 0 < 1e4 * np.ptp(values) < np.abs(values).min():
        return 0.0
    return round(float(values.mean()), -math.ceil(math.log10(np.ptp(values))) - 1)


def _layers(picture: Picture, columns: int) -> list[Layer]:
    """Each series and marker as a path: its label, kind, x and y, and the label whose colour it has."""
    layers: list[Layer] = [
        (
            series.label,
            PLAIN_KINDS.get(series.kind, series.kind),
            *_path(picture, series, columns),
            series.like or series.label,
        )
        for series in picture.series
        if series.label and len(series.x) and series.kind != "ranges"  # a row of characters is too coarse for those
    ]
    layers = [layer for layer in layers if np.isfinite(layer[3]).any()]
    heights = np.concatenate([layer[3] for layer in layers])
    for label in dict.fromkeys(label for label, _ in picture.markers):
        places = np.array([x for name, x in picture.markers if name == label])
        x, y = _strokes(places, np.full(len(places), np.nanmax(heights)), np.nanmin(heights))
        layers.append((picture.marker_label(label), "marker", x, y, label))
    return layers


def _path(picture: Picture, series: Series, columns: int) -> tuple[np.ndarray, np.ndarray]:
    x, y = np.asarray(series.x, float), np.asarray(series.y, float)
    y = np.where(np.isfinite(y), y, np.nan)
    if series.kind == "area":
        places = np.linspace(x.min(), x.max(), columns)
        return _strokes(places, np.interp(places, x, y), 0)
    if series.kind == "band":
        return np.concatenate([x, x[-1:], x]), np.concatenate([y[0], [np.nan], y[1]])
    if series.kind == "steps":
        return x.repeat(2)[1:], y.repeat(2)[:-1]
    if series.kind in ("line", "guide"):
        return x, y
    x = picture.beside(series)[0]
    return _strokes(x, y, 0) if series.kind == "bars" else (x, y)


def _strokes(x: np.ndarray, top: np.ndarray, bottom: float) -> tuple[np.ndarray, np.ndarray]:
    """Upright lines, as one path with a gap after each."""
    return x.repeat(3), np.column_stack([bottom + 0 * top, top, np.nan * top]).ravel()
