"""A sequence's estimate against its steps: a track with its band and its readings, or each state's probability."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from statistics import NormalDist
from typing import Any

import numpy as np

from estcli.errors import Failure
from estcli.graph.arrays import broadcast
from estcli.graph.expr import Expr
from estcli.graph.program import evaluate
from estcli.graph.structure import variables
from estcli.inference.target import Variable
from estcli.outcome import PARTS
from estcli.picture import Picture, Series
from estcli.solvers.goodness.readings import of_each_reading, reading_weights
from estcli.solvers.pictures.covariates import MOST_ROWS, Covariate, asked_covariate
from estcli.solvers.pictures.fitted import Fitted

MOST_TRACKS, MOST_STATES = 4, 8
TRIALS = 2  # sets of arbitrary values, at which a reading's mean is compared with a track

Fields = Mapping[str, Any]


class Tracks:
    """`shown` has the observed variables that were drawn beside a track."""

    def __init__(self, fit: Fitted) -> None:
        self.fit, self.model, self.steps = fit, fit.model.complete, fit.model.steps or 0
        asked = asked_covariate(fit, fit.options.plot_x) if fit.options.plot_x else None
        self.axis = asked if asked and len(asked.values) == self.steps else Covariate("step", np.arange(self.steps))
        self.rows = slice(None, None, -(-self.steps // MOST_ROWS))
        self.shown: set[str] = set()
        self.pictures = list(islice(self._pictures(), MOST_TRACKS))

    def _pictures(self) -> Iterator[Picture]:
        result, labels = self.fit.result, {x.name: x.labels for x in self.model.unknowns}
        quantities = {x.name: x.symbol for x in self.model.unknowns} | dict(self.model.derived)
        for name, fields in {**result["estimates"], **result.get("latent", {})}.items():
            if name not in quantities or quantities[name].shape[:1] != (self.steps,):
                continue
            if fields.get("probabilities") and len(quantities[name].shape) == 1:
                yield self._chances(name, fields["probabilities"])
            elif labels.get(name):
                yield from self._labels(name, fields) if len(quantities[name].shape) == 1 else ()
            else:
                yield from self._components(name, quantities[name], fields)

    def _picture(self, title: str, y_label: str, series: list[Series]) -> Picture:
        return Picture(title, self.axis.axis_label, y_label, series)

    def _series(self, label: str, values: Any, **style: Any) -> Series:
        x, y = self.axis.values[self.rows], np.array(values, float)[..., self.rows]
        if style["kind"] == "steps":  # each level reaches halfway to its neighbours
            x, y = np.append(x[0], np.append(x[:-1] + np.diff(x) / 2, x[-1])), np.append(y, y[-1])
        return Series(label, x, y, **style)

    def _chances(self, name: str, chances: Mapping[str, list[float]]) -> Picture:
        """Of two values, the second says it all. Of many, the likeliest are shown."""
        kept = sorted(chances, key=lambda value: -sum(chances[value]))[:MOST_STATES]
        values = [value for value in chances if value in kept][len(chances) == 2 :]
        series = [self._series(f"{name} = {value}", chances[value], kind="steps") for value in values]
        return self._picture(f"Probability of each value of {name}", "probability", series)

    def _labels(self, name: str, fields: Fields) -> Iterator[Picture]:
        places = {label: i for i, label in enumerate(dict.fromkeys(fields["value"]))}
        series = self._series(self.fit.command.upper(), [places[label] for label in fields["value"]], kind="steps")
        key = ", ".join(f"{i} = {label}" for label, i in places.items())
        yield self._picture(f"Likeliest path of {name}", f"{name}: {key}", [series])

    def _components(self, name: str, quantity: Expr, fields: Fields) -> Iterator[Picture]:
        values, is_complex = _rows(fields.get("value")), name in self.fit.problem.complex_shapes
        spreads = np.sqrt(_rows(fields["mse"])) if "mse" in fields else _rows(fields.get("sd"))
        if not np.isfinite(values).any():  # with no observation, `lmmse` has only its errors
            values, name, spreads = spreads, f"the root MSE of {name}", np.array([[np.nan]])
        if not np.isfinite(values).any():
            return
        if fields.get("interval"):
            ends, words = np.moveaxis(_rows(fields["interval"]).reshape(*values.shape, 2), -1, 0), "band"
        else:
            score = NormalDist().inv_cdf((1 + self.fit.level) / 2)
            ends, words = values + score * np.array([-spreads, spreads]), "band, if normal"
        is_discrete = any(x.name == name and x.distribution.support.is_discrete for x in self.model.unknowns)
        label = self.fit.command.upper() if name in self.fit.result["estimates"] else "estimate"
        for i, index in enumerate(np.ndindex(quantity.shape[1:])):
            own = _component_name(name, index)
            if is_complex:
                own = f"{_component_name(name, [i // 2] * (values.shape[1] > 2))}.{PARTS[i % 2]}"
            series = [self._series(label, values[:, i], kind="steps" if is_discrete else "line")]
            if np.isfinite(ends[..., i % ends.shape[-1]]).any():
                band = np.where(np.isfinite(ends[..., i]), ends[..., i], np.nan)
                series.append(self._series(f"{100 * self.fit.level:g}% {words}", band, kind="band", like=label))
            title = f"{'Filtered track' if self.fit.problem.spec.filtered else 'Track'} of {own}"
            yield self._picture(title, own, [*series, *self._readings(quantity, i)])

    def _readings(self, quantity: Expr, component: int) -> Iterator[Series]:
        """Those whose mean is this component, so that they share its units."""
        for y in self.model.observed if self.model.observation else ():
            seen, column = (self.model.observation or {})[y.name], self._column_of(y, quantity, component)
            if column is not None:
                self.shown.add(y.name)
                is_made = _rows(reading_weights(y, seen))[:, column] > 0
                yield self._series(y.name, np.where(is_made, _rows(seen.values)[:, column], np.nan), kind="points")

    def _column_of(self, y: Variable, quantity: Expr, component: int) -> int | None:
        if not y.is_by_step(self.steps) or y.labels:
            return None
        try:
            is_stepwise = y.distribution.is_sequence
            mean = of_each_reading(y, lambda law, _: law.mean()) if is_stepwise else y.distribution.mean()
            mean = broadcast(mean, y.shape)
        except Failure:
            return None
        rng = np.random.default_rng(0)
        trial = {name: 1.0 * rng.integers(0, 3, (TRIALS, *x.shape)) for name, x in variables(mean, quantity).items()}
        means, track = (np.broadcast_to(evaluate(x, trial), (TRIALS, *x.shape)) for x in (mean, quantity))
        track = track.reshape(TRIALS, self.steps, -1)[..., component, None]
        is_same = np.isclose(means.reshape(TRIALS, self.steps, -1), track).all((0, 1))
        return int(is_same.argmax()) if is_same.any() else None


def _component_name(name: str, index: Sequence[int]) -> str:
    return f"{name}[:, {', '.join(map(str, index))}]" if index else name


def _rows(field: Any) -> np.ndarray:
    """[step, component]"""
    values = np.array(field, float, ndmin=1)
    return values.reshape(len(values), -1)
