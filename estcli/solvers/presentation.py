"""A result in the spec's terms: only the names under `report`, and the entries of a `per` list by their labels.

The engines number a variable's free entries from 0. A reference label has no such entry, and is put back here.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from estcli.errors import Failure, NoAnswer
from estcli.results import Covariance, CrlbResult, Estimate, Result, Risk, RiskResult, Values

if TYPE_CHECKING:
    from estcli.model.build import Problem

Fields = TypeVar("Fields", Estimate, Risk)
ENTRY = re.compile(r"(?<![\w.])(\w+)\[(\d+)")


def presented(problem: Problem, result: Result | Failure) -> Result | Failure:
    if not (problem.levels or problem.spec.report):
        return result
    presenter = _Presenter(problem)
    if isinstance(result, NoAnswer):
        partial = result.partial and presenter.result(result.partial)
        return NoAnswer(result.reason, presenter.text(result.message), partial)
    return result if isinstance(result, Failure) else presenter.result(result)


def with_labels(problem: Problem, text: str) -> str:
    """With `d[north]` for `d[0]`."""
    return _Presenter(problem).text(text)


class _Presenter:
    def __init__(self, problem: Problem) -> None:
        self.levels, self.derived = problem.levels, problem.spec.derived
        self.report = {name.text for name in problem.spec.report}

    def result(self, result: Any) -> Any:
        found = {name: field for name, field in result._asdict().items() if field}
        changes: dict[str, Any] = {"notes": [self.text(note) for note in result.notes]}
        if "estimates" in found:
            changes["estimates"] = {name: self._estimate(name, x) for name, x in self._shown(result.estimates).items()}
        if "latent" in found:
            changes["latent"] = {name: self._estimate(name, x) for name, x in result.latent.items()}
        if "estimators" in found:
            changes["estimators"] = {
                estimator: risks and {name: self._whole(name, risk) for name, risk in self._shown(risks).items()}
                for estimator, risks in result.estimators.items()
            }
        if "covariance" in found:
            changes["covariance"] = self._covariance(result.covariance)
        if "ties" in found:
            changes["ties"] = [self._point(self._shown(tie)) for tie in result.ties]
        if "fits" in found:
            changes["fits"] = {name: self._point(fit) for name, fit in result.fits.items()}
        if "at" in found:
            changes["at"] = self._point(result.at)
        changes |= {name: self._point(self._shown(found[name])) for name in ("crlb", "prior_mean") if name in found}
        if isinstance(result, CrlbResult):
            names = list(map(self.text, result.information.names))
            changes["information"] = result.information._replace(names=names)
            changes["error"] = {**result.error, "crlb": self._point(self._shown(result.error["crlb"]))}
        if isinstance(result, RiskResult | CrlbResult):
            known = {**(result.at or {}), **(result.crlb or {}), **found.get("prior_mean", {})}
            changes["labels"] = {name: x.texts for name, x in self.levels.items() if name in known} or None
        return result._replace(**changes)

    def text(self, text: str) -> str:
        """With `d[north]` for `d[0]`."""
        return ENTRY.sub(self._entry, text)

    def _entry(self, match: re.Match[str]) -> str:
        name, place = match[1], int(match[2])
        if name not in self.levels:
            return match[0]
        reference = self._reference(name)
        return f"{name}[{self.levels[name].texts[place + (reference is not None and place >= reference)]}"

    def _reference(self, name: str) -> int | None:
        """A derived list has all its entries already."""
        return self.levels[name].reference if name in self.levels and name not in self.derived else None

    def _shown(self, by_name: Mapping[str, Any]) -> dict[str, Any]:
        return {name: x for name, x in by_name.items() if name in self.report or not self.report}

    def _estimate(self, name: str, estimate: Estimate | None) -> Estimate | None:
        if estimate is None or name not in self.levels:
            return estimate
        return self._whole(name, estimate)._replace(labels=self.levels[name].texts)

    def _whole(self, name: str, fields: Fields) -> Fields:
        return fields._replace(**{key: self._with_reference(name, x) for key, x in fields._asdict().items()})

    def _point(self, point: Mapping[str, Values]) -> dict[str, Values]:
        return {name: self._with_reference(name, value) for name, value in point.items()}

    def _with_reference(self, name: str, values: Values) -> Values:
        reference = self._reference(name)
        if reference is None or np.shape(values)[:1] != (self.levels[name].free_count,):
            return values
        zero = {0: 1.0} if isinstance(values[0], dict) else np.zeros(np.shape(values[0]))[()]
        return [*values[:reference], zero, *values[reference:]]

    def _covariance(self, covariance: Covariance) -> Covariance | None:
        kept = [i for i, name in enumerate(covariance.names) if self._shown({name.partition("[")[0]: None})]
        names = [self.text(covariance.names[i]) for i in kept]
        return Covariance(names, np.asarray(covariance.matrix)[np.ix_(kept, kept)]) if kept else None
