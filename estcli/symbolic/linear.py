"""The linear estimator of least mean square error, from first and second moments."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
import sympy as sp

from estcli.symbolic.functions import Formula
from estcli.symbolic.polynomials import cancelled, solved
from estcli.symbolic.regions import Region, Symbols
from estcli.symbolic.simplify import Simplifier
from estcli.symbolic.working import Answer, Both, Writer


class Linear:
    """The linear estimator E[X] + Cov(X, Y) Cov(Y)^-1 (y - E[Y]). The first `count` of the variables are unknown."""

    def __init__(
        self,
        symbols: Symbols,
        variables: Sequence[sp.Symbol],
        count: int,
        mean: Sequence[Formula],
        covariance: np.ndarray,
    ) -> None:
        self.variables, self.count, self.mean, self.covariance = variables, count, mean, covariance
        self.simplest, self.write = Simplifier(Region(symbols)), Writer(symbols)
        self.gains = solved(covariance[count:, count:].tolist(), covariance[:count, count:].tolist())

    def estimates(self) -> Answer:
        smooth, formulas, written = self.simplest.smooth, [], []
        gaps = [y - smooth(mean) for y, mean in zip(self.variables[self.count :], self.mean[self.count :], strict=True)]
        for mean, gains in zip(self.mean, self.gains, strict=False):
            about_means = smooth(mean) + sp.Add(*(smooth(gain) * gap for gain, gap in zip(gains, gaps, strict=True)))
            formulas.append(smooth(about_means))
            written.append(self.write(self.simplest.finished(formulas[-1], about_means)))
        return Answer(formulas, written, self._steps())

    def _steps(self) -> list[Both]:
        fill, smooth = self.write.filled, self.simplest.smooth
        steps = [
            fill("E[<a>] = <value>", "E[<a>] = <value>", a=x, value=smooth(mean))
            for x, mean in zip(self.variables, self.mean, strict=True)
        ]
        for i, j in itertools.combinations_with_replacement(range(len(self.variables)), 2):
            if j >= self.count:
                name, parts = ("Var", "<a>") if i == j else ("Cov", "<a>, <b>")
                templates = f"{name}({parts}) = <value>", rf"\operatorname{{{name}}}({parts}) = <value>"
                steps.append(
                    fill(*templates, a=self.variables[i], b=self.variables[j], value=smooth(self.covariance[i, j]))
                )
        rule = r"\hat X = E[X] + \operatorname{Cov}(X, Y) \operatorname{Cov}(Y)^{-1} (y - E[Y])"
        return [*steps, Both("The estimate is E[X] + Cov(X, Y) Cov(Y)^-1 (y - E[Y]).", rule)]

    def mse(self) -> Answer:
        found = []
        for i, gains in enumerate(self.gains):
            explained = sp.Add(
                *(gain * shared for gain, shared in zip(gains, self.covariance[i, self.count :], strict=True))
            )
            found.append(self.simplest.smooth(cancelled(self.covariance[i, i] - explained)))
        rule = r"\operatorname{Var}(X) - \operatorname{Cov}(X, Y) \operatorname{Cov}(Y)^{-1} \operatorname{Cov}(Y, X)"
        return Answer(found, [self.write(f) for f in found], [Both("Var(X) - Cov(X, Y) Cov(Y)^-1 Cov(Y, X)", rule)])
