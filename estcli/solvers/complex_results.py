"""A result about real pairs, told as one about the complex values that the spec wrote.

A mean is complex. A mean square is the sum of those of the two parts, and an sd or an error is its root. Complex values
have no order, so they have no median and no interval. A matrix keeps its real rows, named `h.re` and `h.im`.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from estcli.errors import Failure, NoAnswer, NotConverged
from estcli.graph.expr import Shape
from estcli.graph.pairs import join, split
from estcli.picture import Picture
from estcli.results import Estimate, LmmseResult, Result, Values

# How the two parts of each field of an estimate, or of a risk, are combined.
MEANS = ("value", "offset", "bias", "mean")
SQUARES = ("mse", "variance")
ROOTS = ("se", "sd", "error", "sd_error", "bias_error")
# The fields of a result that map names to such records, or to one such field.
RECORDS = ("estimates", "latent")
BY_NAME = {"at": "value", "prior_mean": "value", "crlb": "mse"}
MATRICES = ("covariance", "information")
GAIN_ROUNDING = 1e-12  # relative to the largest gain of an estimate on the same variable
_COMPONENT = re.compile(r"(\w+)((?:\[\d+(?:, ?\d+)*\])+)")


def _without_rounding(gains: np.ndarray) -> np.ndarray:
    """With 0 for each part that is only the rounding of its row."""
    parts, largest = split(gains), np.abs(gains).max(1)[:, None, None]
    return np.asarray(join(np.where(np.abs(parts) <= GAIN_ROUNDING * largest, 0, parts)))


class ComplexNames:
    """`shapes` has the shape of each complex name, as the spec sees it."""

    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        self.shapes = shapes

    def told(self, found: Result | Failure) -> Result | Failure:
        if isinstance(found, NoAnswer):
            return NoAnswer(
                found.reason, self.text(found.message), partial=found.partial and self._result(found.partial)
            )
        if isinstance(found, NotConverged):
            return NotConverged(self.text(found.message))
        return found if isinstance(found, Failure) else self._result(found)

    def _result(self, result: Result) -> Result:
        fields: dict[str, Any] = {name: x for name, x in result._asdict().items() if x is not None}
        for name, x in fields.items():
            if name in RECORDS:
                fields[name] = self._records(x)
            elif name in BY_NAME:
                fields[name] = self._by_name(x, BY_NAME[name])
            elif name in MATRICES:
                fields[name] = x._replace(names=list(map(self.text, x.names)))
            elif name == "estimators":
                fields[name] = {estimator: risks and self._records(risks) for estimator, risks in x.items()}
            elif name == "error" and "crlb" in fields:
                fields[name] = x | {"crlb": self._by_name(x["crlb"], "mse")}
            elif name == "ties":
                fields[name] = [self._by_name(tie, "value") for tie in x]
            elif name == "fits":
                fields[name] = {hypothesis: self._by_name(fit, "value") for hypothesis, fit in x.items()}
            elif name == "notes":
                fields[name] = list(map(self.text, x))
        told = type(result)(**fields)
        return self._with_written_gains(told) if isinstance(told, LmmseResult) else told

    def _with_written_gains(self, result: LmmseResult) -> LmmseResult:
        """Gains on y and conj(y) if every estimate is complex, and otherwise on real(y) and imag(y).

        Those on conj(y) are left out where they are all 0, as they are for circular signals.
        """
        gains = {name: np.asarray(x.gain) for name, x in result.estimates.items() if x and x.gain is not None}
        if not gains or not result.observed:
            return result
        rows = np.concatenate([gain.reshape(-1, gain.shape[-1]) for gain in gains.values()])
        is_complex, columns = all(map(np.iscomplexobj, gains.values())), {}
        blocks = np.split(rows, np.cumsum(list(result.observed.values()))[:-1], axis=1)
        for y, block in zip(result.observed, map(_without_rounding, blocks), strict=True):
            of_real, of_imag = block[:, ::2], block[:, 1::2]
            if y not in self.shapes:
                columns[y] = block
            elif not is_complex:
                columns |= {f"real({y})": of_real, f"imag({y})": of_imag}
            else:
                columns[y], of_conjugate = _without_rounding(of_real - 1j * of_imag) / 2, (of_real + 1j * of_imag) / 2
                if np.any(np.abs(of_conjugate) > GAIN_ROUNDING * np.abs(block).max(1, keepdims=True)):
                    columns[f"conj({y})"] = of_conjugate
        estimates, rows = dict(result.estimates), np.hstack(list(columns.values()))
        for name, gain in gains.items():
            own, rows = np.split(rows, [math.prod(gain.shape[:-1])])
            own = (own if np.iscomplexobj(gain) else own.real).reshape(*gain.shape[:-1], -1)
            estimates[name] = (estimates[name] or Estimate())._replace(gain=own)
        return result._replace(estimates=estimates, observed={y: block.shape[1] for y, block in columns.items()})

    def picture(self, picture: Picture) -> Picture:
        return picture._replace(
            title=self.text(picture.title),
            x_label=self.text(picture.x_label),
            series=[series._replace(label=self.text(series.label)) for series in picture.series],
        )

    def text(self, text: str) -> str:
        """With each real component, such as h[2, 1], named as the part that it is: h[2].im."""

        def renamed(match: re.Match[str]) -> str:
            if match[1] not in self.shapes:
                return match[0]
            *index, last = map(int, re.findall(r"\d+", match[2]))
            if len(index) < len(self.shapes[match[1]]):  # the parts are interleaved
                index, last = [*index, last // 2], last % 2
            return f"{match[1]}{index or ''}.{'im' if last else 're'}"

        return _COMPONENT.sub(renamed, text)

    def _is_pairs(self, name: str, values: Values) -> bool:
        """A name may be real under one hypothesis, and complex under another."""
        return name in self.shapes and np.size(values) == 2 * math.prod(self.shapes[name])

    def _by_name(self, values: Mapping[str, Values], field: str) -> dict[str, Values]:
        return {name: self._combined(name, field, x) if self._is_pairs(name, x) else x for name, x in values.items()}

    def _records(self, records: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self._record(name, x) if x and name in self.shapes else x for name, x in records.items()}

    def _record(self, name: str, record: Any) -> Any:
        fields = {field: x for field, x in record._asdict().items() if x is not None}
        if not any(self._is_pairs(name, x) for field, x in fields.items() if field in (*MEANS, *SQUARES, "median")):
            return record
        kept = {
            field: self._combined(name, field, x) for field, x in fields.items() if field in MEANS + SQUARES + ROOTS
        }
        if "gain" in fields:
            kept["gain"] = join(np.moveaxis(np.reshape(fields["gain"], (*self.shapes[name], 2, -1)), -2, -1))
        return type(record)(**kept | {field: x for field, x in fields.items() if field == "labels"})

    def _combined(self, name: str, field: str, values: Values) -> Values:
        parts = np.array(values, float).reshape(*self.shapes[name], 2)
        if field in MEANS:
            return join(parts)
        return parts.sum(-1) if field in SQUARES else np.hypot(parts[..., 0], parts[..., 1])
