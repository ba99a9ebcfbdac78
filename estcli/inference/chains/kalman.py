"""Kalman's filter and the fixed-interval smoother, as scans of formulas.

    z[k] = A z[k-1] + c + N(0, Q)        y = H z[k] + N(0, R)

An element is a stretch of steps: the law of its last state given the one before it, and the information that its
readings give on that one (Särkkä and García-Fernández, "Temporal parallelization of Bayesian smoothers", 2021). No
state's covariance is inverted, so Q may be singular, and none is a difference, so they stay positive. The smoother
joins the filter with the information in the later readings (Fraser and Potter, 1969), and equals that of Rauch, Tung
and Striebel.

A flat or vague start would swamp the covariances. So the start is a vector d of its own, every mean has a column for
each entry of (1, d), and d is integrated out at the end (de Jong, "The diffuse Kalman filter", 1991).

All arrays are formulas of shape [row, column, step]. Fixed ones fold to numbers; any others have exact derivatives.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estcli.graph.arrays import sum_to
from estcli.graph.expr import Expr, constant, reshape
from estcli.graph.recurrences import BACKWARD
from estcli.graph.special.normal import LOG_ROOT_TAU
from estcli.graph.stepwise import at_steps, identity, in_turn, inverse, log_det, placed, times, transposed
from estcli.numerics.scan import Recursion, Steps, scan


class Run(NamedTuple):
    """Consecutive steps. A reading that wasn't made has H = 0, y = 0 and R = 1."""

    length: int
    A: Expr
    c: Expr
    Q: Expr
    H: Expr
    y: Expr
    R: Expr


class Normal(NamedTuple):
    mean: Expr
    cov: Expr


class Element(NamedTuple):
    """The last state is N(A z + b, C), and the readings' log density is eta' z - z' J z / 2 and a constant."""

    A: Expr
    b: Expr
    C: Expr
    eta: Expr
    J: Expr


def _symmetric(x: Expr) -> Expr:
    return x if x.shape[0] == 1 else 0.5 * (x + transposed(x))


def sandwich(outer: Expr, inner: Expr) -> Expr:
    return times(outer, inner, transposed(outer))


def _element(run: Run) -> Element:
    """Of one step, with its covariance in Joseph's form."""
    _, A, c, Q, H, y, R = run
    weight, seen, innovation = inverse(sandwich(H, Q) + R), times(H, A), y - times(H, c)
    gain, back = times(Q, transposed(H), weight), times(transposed(seen), weight)
    kept = identity(A.shape[0]) - times(gain, H)
    C = sandwich(kept, Q) + sandwich(gain, R)
    return Element(times(kept, A), c + times(gain, innovation), C, times(back, innovation), times(back, seen))


class _Update(NamedTuple):
    """A normal law, given some information."""

    law: Normal
    shrinkage: Expr  # (I + cov J)^-1
    score: Expr  # the information's slope at the old mean

    @staticmethod
    def of(mean: Expr, cov: Expr, eta: Expr, J: Expr) -> _Update:
        shrinkage, score = inverse(identity(J.shape[0]) + times(cov, J)), eta - times(J, mean)
        cov = _symmetric(times(shrinkage, cov))
        return _Update(Normal(mean + times(cov, score), cov), shrinkage, score)

    def before(self, element: Element, J: Expr) -> tuple[Expr, Expr]:
        """If the old law is the element's: the information on the state before it."""
        back = transposed(times(self.shrinkage, element.A))
        return element.eta + times(back, self.score), element.J + _symmetric(times(back, J, element.A))


def _moved(law: Normal, A: Expr, b: Expr, C: Expr) -> Normal:
    return Normal(times(A, law.mean) + b, sandwich(A, law.cov) + C)


class _Forward(Recursion):
    """A state is the filter's mean and covariance."""

    def join(self, first: Steps, second: Steps) -> Steps:
        a, b = Element(*first), Element(*second)
        update = _Update.of(a.b, a.C, b.eta, b.J)
        return times(b.A, update.shrinkage, a.A), *_moved(update.law, b.A, b.b, b.C), *update.before(a, b.J)

    def apply(self, state: Steps, element: Steps) -> Steps:
        return _moved(_Update.of(*state, *element[3:]).law, *element[:3])

    def take(self, fields: Steps, steps: slice) -> Steps:
        return tuple(at_steps(x, steps) for x in fields)

    def weave(self, columns: Sequence[Steps], radix: int, count: int) -> Steps:
        places = [slice(j, None, radix) for j in range(len(columns))]
        return tuple(placed(parts, places, count) for parts in zip(*columns, strict=True))


class _Backward(_Forward):
    """A state is the information (eta, J) in the later readings."""

    def join(self, first: Steps, second: Steps) -> Steps:
        return super().join(second, first)

    def apply(self, state: Steps, element: Steps) -> Steps:
        earlier = Element(*element)
        return _Update.of(earlier.b, earlier.C, *state).before(earlier, state[1])


def _total(x: Expr, count: int) -> Expr:
    """Over so many steps."""
    return count * x if x.shape[2] == 1 else sum_to(x, (*x.shape[:2], 1))


class Kalman:
    """Each entry of d is standard normal, or flat where `precisions` has a 0. `readings` were made in all."""

    def __init__(self, runs: Sequence[Run], precisions: np.ndarray, readings: int) -> None:
        self.runs, self.precisions, self.readings = runs, precisions, readings
        self._elements = [_element(run) for run in runs]
        size, columns = runs[0].c.shape[:2]
        self._nothing = constant(np.zeros((size, columns, 1))), constant(np.zeros((size, size, 1)))
        self._first, self._others = (constant(x[..., None]) for x in np.split(np.eye(columns), [1], 1))

    def _scanned(self, recursion: Recursion, runs: Sequence[Run], elements: Sequence[Steps]) -> list[Steps]:
        found: list[Steps] = [self._nothing]
        for run, element in zip(runs, elements, strict=True):
            found.append(scan(recursion, recursion.take(found[-1], slice(-1, None)), element, run.length))
        return found[1:]

    def _joined(self, parts: Sequence[Steps], steps: slice = slice(None)) -> list[Expr]:
        lengths = [run.length for run in self.runs]
        return [in_turn([at_steps(x, steps) for x in field], lengths) for field in zip(*parts, strict=True)]

    @cached_property
    def _forward(self) -> list[Steps]:
        return self._scanned(_Forward(), self.runs, self._elements)

    def _later(self) -> list[Expr]:
        """The information on each state in the readings after it."""
        backward = _Backward()
        found = self._scanned(backward, self.runs[::-1], [backward.take(x, BACKWARD) for x in self._elements[::-1]])
        return self._joined(found[::-1], slice(-2, None, -1))

    @property
    def filtered(self) -> Normal:
        """Given d."""
        return Normal(*self._joined(self._forward, slice(1, None)))

    @cached_property
    def smoothed(self) -> tuple[Normal, Expr]:
        """Given d, and the trace of P J. Where that is large, I + P J has lost digits of its I."""
        (mean, cov), (eta, J) = self.filtered, self._later()
        return _Update.of(mean, cov, eta, J).law, sum_to(cov * J, (1, 1, cov.shape[2]))

    @cached_property
    def transitions(self) -> tuple[Expr, Normal]:
        """Given d and all the readings, a state is this matrix times the one before, plus this normal value."""
        A, b, C, _, _ = self._joined(self._elements)
        update = _Update.of(b, C, *self._later())
        return times(update.shrinkage, A), update.law

    @cached_property
    def _innovations(self) -> list[tuple[Expr, Expr]]:
        """Of each run, with the inverses of their covariances."""
        found = []
        for run, states in zip(self.runs, self._forward, strict=True):
            before = Normal(*(at_steps(x, slice(-1)) for x in states))
            mean, cov = _moved(before, times(run.H, run.A), times(run.H, run.c), sandwich(run.H, run.Q) + run.R)
            found.append((run.y - mean, inverse(cov)))
        return found

    def _grams(self) -> list[Expr]:
        return [sandwich(transposed(v), weight) for v, weight in self._innovations]

    def grams(self) -> Expr:
        """Each step's log density is minus half the quadratic form of this in (1, d), and a constant."""
        return self._joined([(gram,) for gram in self._grams()])[0]

    @cached_property
    def gram(self) -> Expr:
        """Their total."""
        first, *others = (_total(gram, run.length) for gram, run in zip(self._grams(), self.runs, strict=True))
        return sum(others, first)

    @cached_property
    def _precision(self) -> Expr:
        """Of d."""
        return sandwich(transposed(self._others), self.gram) + np.diag(self.precisions)[..., None]

    @cached_property
    def start(self) -> Normal:
        """The law of (1, d), given all the readings."""
        if not len(self.precisions):
            return Normal(self._first, 0 * self._first)
        cov = sandwich(self._others, inverse(self._precision))
        return Normal(self._first - times(cov, self.gram, self._first), cov)

    def log_total(self, best: Expr, log_volume: Expr | None = None) -> Expr:
        """From the residuals at the `best` (1, d), since the quadratic form would cancel for readings far from 0.

        `log_volume` is the log determinant of d's covariance, if that is known better.
        """
        twice = sandwich(transposed(best), constant(np.diag([0, *self.precisions])[..., None]))
        if len(self.precisions):
            twice += log_det(self._precision) if log_volume is None else -log_volume
        for run, (v, weight) in zip(self.runs, self._innovations, strict=True):
            twice += _total(sandwich(transposed(times(v, best)), weight) - log_det(weight), run.length)
        flat = np.count_nonzero(self.precisions == 0)
        return reshape(-0.5 * twice, ()) - (self.readings - flat) * LOG_ROOT_TAU
