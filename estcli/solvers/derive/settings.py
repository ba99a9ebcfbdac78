"""The values of the letters, and the numbers of draws, at which formulas must hold. The first are the spec's own."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from estcli.errors import Failure, Inapplicable, Invalid, Location
from estcli.graph.budget import budget
from estcli.graph.expr import Shape
from estcli.inference.target import Variable
from estcli.model.build import Problem, build_problem
from estcli.model.model import Model
from estcli.options import Options
from estcli.spec import syntax
from estcli.spec.suggestions import listed, quote, suggest

T = TypeVar("T")
Data = Mapping[str, np.ndarray]  # observed variable -> its value, or a batch of them

WORK_FOR_ONE = 3e8  # answer of a numerical solver, as `graph.budget` counts it: a second or two
NEARBY = 0.08  # how far a letter is moved, relative to its value
MORE_DRAWS = (1, 3)  # than the spec has, at the other settings
GOLDEN = (5**0.5 - 1) / 2  # its multiples' fractional parts are well spread, so no two letters move alike


def letters_of(problem: Problem, options: Options) -> dict[str, np.ndarray]:
    """The `let` names that stay as letters, with their values."""
    spec, letters = problem.spec, {}
    places = {name.text: name.location for name in spec.symbols}
    if options.symbols is not None:
        places = dict.fromkeys(options.symbols, Location(spec.file))
    for name, place in places.items():
        if name not in spec.let:
            advice = suggest(name, spec.let) or (f" It has {listed(spec.let)}." if spec.let else "")
            raise Invalid(f"A symbol is a name under `let`, and this spec has no {quote(name)} there.{advice}", place)
        value = problem.value_of(name, place)
        if not value.is_constant or not np.isfinite(value.value).all():
            raise Invalid(f"A symbol stands for fixed, finite numbers, and `{name}` doesn't.", place)
        letters[name] = np.asarray(value.value)
    return letters


def written(value: np.ndarray, location: Location, labels: Mapping[float, str] | None = None) -> syntax.Formula:
    """Numbers, or the labels that they stand for, as if a spec had them."""
    if labels and value.ndim:
        return syntax.Listing(tuple(written(entry, location, labels) for entry in value), location)
    if labels:
        return syntax.Label(labels[float(value)], location)
    if value.ndim:
        return syntax.Array(value, location, lambda _: location)
    return syntax.Number(float(value), repr(float(value)), location)


class Setting:
    """The problem with these values for its letters, and this many more draws of each variable whose count is free."""

    def __init__(self, problem: Problem, letters: Mapping[str, np.ndarray], more_draws: int = 0) -> None:
        self.problem, self.letters, self.more_draws = problem, letters, more_draws
        self._last: Problem | None = None
        self._found: dict[Any, Any] = {}

    @cached_property
    def model(self) -> Model | None:
        """None if the spec has only hypotheses or moments."""
        try:
            return self.problem.model
        except Inapplicable:
            return None

    @cached_property
    def models(self) -> list[Model]:
        """Those from which data may come."""
        spec = self.problem.spec
        of_hypotheses = [hypothesis.model for hypothesis in self.problem.hypotheses] if spec.hypotheses else []
        return of_hypotheses + [self.model] * (self.model is not None)  # type: ignore[list-item]

    @cached_property
    def observed(self) -> Sequence[Variable]:
        return self.models[0].observed if self.models else ()

    @cached_property
    def free_counts(self) -> list[str]:
        """The observed lists of like draws, on whose length nothing else depends."""
        variables = [x for model in self.models for x in model.unknowns + model.observed]
        fixed = {name for x in variables for name in (*x.distribution.names, *[x.name] * bool(x.distribution.shape))}
        return [y.name for y in self.observed if len(y.shape) == 1 and y.name not in fixed]

    def count_letter(self, name: str) -> str | None:
        """The letter that the spec gives as this variable's `size`."""
        law = self.problem.spec.likelihood.get(name)
        size = law.value.size if law else None
        return size.text if isinstance(size, syntax.Name) and size.text in self.letters else None

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """Of the letters and the variables. An observation with `counts` stands for that many draws."""
        shapes = {name: value.shape for name, value in self.letters.items()}
        moments = self.problem.moments
        shapes |= {x.name: x.shape for x in (moments.unknowns + moments.observed if moments else ())}
        shapes |= {x.name: x.shape for model in self.models for x in model.unknowns + model.observed}
        for y in self.observed:
            seen = (self.models[0].observation or {}).get(y.name)
            if seen is not None and seen.counts is not None:
                if y.distribution.shape != y.distribution.event_shape:
                    raise Inapplicable(
                        "`derive` needs each draw written out: repeat entries, not `counts`.", y.location
                    )
                shapes[y.name] = (int(seen.counts.sum()), *y.distribution.event_shape)
            if y.name in self.free_counts and shapes[y.name][0] > 1 and not self.count_letter(y.name):
                shapes[y.name] = (shapes[y.name][0] + self.more_draws,)
        return shapes

    @cached_property
    def _unsized(self) -> syntax.Spec:
        """The spec, with the number of draws left to the observation."""

        def unsized(laws: syntax.Section[syntax.Law]) -> syntax.Section[syntax.Law]:
            return {name: replace(entry, value=replace(entry.value, size=None)) for name, entry in laws.items()}

        spec = self.problem.spec
        hypotheses = {
            name: replace(entry, value=replace(entry.value, likelihood=unsized(entry.value.likelihood)))
            for name, entry in spec.hypotheses.items()
        }
        return replace(spec, likelihood=unsized(spec.likelihood), hypotheses=hypotheses, derived={}, risk=None)

    def having_seen(self, data: Data, **sections: Any) -> Problem:
        """The problem with this observation, and perhaps other sections, for the numerical solvers."""
        place = Location(self.problem.spec.file)
        observation = {
            y.name: syntax.Entry(y.name, syntax.Observation(place, written(data[y.name], place, y.labels)), place)
            for y in self.observed
        }
        spec = replace(self._unsized, derived=self.problem.spec.derived if self._needs_derived else {})
        self._last = build_problem(replace(spec, observation=observation, **sections), self._last)
        return self._last

    @cached_property
    def _needs_derived(self) -> bool:
        from estcli.model.mentions import mentions

        spec = self.problem.spec
        used = mentions((spec.prior, spec.likelihood, spec.let, spec.hypotheses, spec.test, spec.joint))
        return not spec.derived.keys().isdisjoint(used)

    def once(self, key: Any, work: Callable[[], T]) -> T | Failure:
        """What a numerical solver gives, or why it gives nothing."""
        if key not in self._found:
            try:
                with budget(WORK_FOR_ONE):
                    self._found[key] = work()
            except Failure as failure:
                self._found[key] = failure
        found: T | Failure = self._found[key]
        return found


def nearby_settings(written_setting: Setting) -> list[Setting]:
    """The spec's own setting, and one to each side of it. Each letter moves as far as leaves a legal model."""
    if not written_setting.letters:
        return [
            written_setting,
            *(Setting(written_setting.problem, {}, more) for more in MORE_DRAWS if written_setting.free_counts),
        ]
    settings = [written_setting]
    for side, more in zip((1, -1), MORE_DRAWS, strict=True):
        moves = [_moves(value, side, i) for i, value in enumerate(written_setting.letters.values())]
        found = _if_legal(
            written_setting,
            {name: options[0] for name, options in zip(written_setting.letters, moves, strict=True)},
            more,
        )
        if found is None:
            found = Setting(written_setting.problem, written_setting.letters, more)
            for name, options in zip(written_setting.letters, moves, strict=True):
                tried = (_if_legal(written_setting, {**found.letters, name: value}, more) for value in options)
                found = next(filter(None, tried), found)
        settings.append(found)
    return settings


def _moves(value: np.ndarray, side: int, place: int) -> list[np.ndarray]:
    """Values near this one, to try in order. A letter may have to be whole, or be at the end of its range."""
    shares = 0.4 + 0.6 * ((place + 1 + 0.37 * np.arange(value.size).reshape(value.shape)) * GOLDEN % 1)
    if value.ndim == 2 and value.shape[0] == value.shape[1]:
        shares = (shares + shares.T) / 2  # a covariance stays symmetric
    step = side * (-1) ** place * NEARBY * shares * np.where(value == 0, 1, np.abs(value))
    whole = [value + (1 if side > 0 else 2), value - 1] if not (value % 1).any() else []
    return [np.asarray(option) for option in (value + step, *whole, value + step / 10, value - step / 3)]


def _if_legal(written_setting: Setting, letters: Mapping[str, np.ndarray], more_draws: int) -> Setting | None:
    spec = written_setting.problem.spec
    let = {
        name: replace(spec.let[name], value=written(value, spec.let[name].location)) for name, value in letters.items()
    }
    seen = {name: entry for name, entry in spec.observation.items() if not written_setting.count_letter(name)}
    try:
        problem = build_problem(replace(spec, let={**spec.let, **let}, observation=seen))
        setting = Setting(problem, letters, more_draws)
        if spec.hypotheses or spec.test:
            _ = problem.test
        is_alike = all(
            written_setting.shapes[name] == shape
            for name, shape in setting.shapes.items()
            if name not in written_setting.free_counts
        )
    except Failure:
        return None
    return setting if is_alike else None
