"""Everything that a spec asks, in numbers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from functools import cached_property

import numpy as np

from estcli.errors import Location
from estcli.graph.expr import Expr
from estcli.model.model import Model
from estcli.record import record


@record
class Hypothesis:
    """Its model has the unknowns that it leaves free. All hypotheses have the same observed symbols.

    Those that are the values of one unknown share the `whole` model. There may be thousands, so each one's own model is
    made only when it is asked for.
    """

    name: str
    probability: float | None
    whole: Model
    value: Mapping[str, np.ndarray] = field(default_factory=dict)
    bits: int = 0  # that it carries, if it is a symbol of a constellation. They are those of its place among the rest

    @property
    def is_simple(self) -> bool:
        """Whether it leaves no unknown free, and has no latent variable."""
        return not self.whole.latent and all(x.name in self.value for x in self.whole.unknowns)

    @cached_property
    def model(self) -> Model:
        return self.whole.given(self.value) if self.value else self.whole


@record
class Test:
    """The spec's `test`, as written: None is a key left out."""

    rule: str | None = None
    threshold: float | None = None
    alpha: float | None = None
    costs: np.ndarray | None = None  # [said][true]
    composite: str | None = None
    statistic: Expr | None = None  # of the observed symbols
    location: Location | None = None
    thresholds: tuple[float, float] | None = None  # of a sequential test
    beta: float | None = None
    run_length: float | None = None
    at: Mapping[str, np.ndarray] | None = None  # the true value of every unknown that either hypothesis leaves free


@record
class Risk:
    """The spec's `risk`. An estimator is None for a built-in one, or unknown -> formula of the observed symbols."""

    at: Mapping[str, np.ndarray] | None = None
    estimators: Mapping[str, Mapping[str, Expr] | None] | None = None
    location: Location | None = None


@record
class Moments:
    """A model known by its first two moments: the unknowns' entries, then the observed variables'."""

    unknowns: tuple[Expr, ...]
    observed: tuple[Expr, ...]
    mean: np.ndarray
    cov: np.ndarray
    observation: Mapping[str, np.ndarray] | None
    derived: Mapping[str, Expr]
