"""Looking for each formula within a limit, and keeping only those that pass their check."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import numpy as np

from estcli.errors import Failure, Inapplicable, Invalid, Location, NoAnswer
from estcli.graph.expr import Shape
from estcli.model.assembly import AS_WRITTEN
from estcli.model.build import Problem
from estcli.options import Options
from estcli.solvers.derive.algebra import Algebra
from estcli.solvers.derive.checks import Checks
from estcli.solvers.derive.numerical import SPREAD, Numbers, Unchecked
from estcli.solvers.derive.settings import Setting, letters_of, nearby_settings
from estcli.spec import syntax
from estcli.spec.suggestions import listed
from estcli.symbolic.budget import Exhausted, Meter, limited
from estcli.symbolic.draws import MOST_LISTED, NotSummable
from estcli.symbolic.estimators import Estimators
from estcli.symbolic.functions import Decimal, NoFormula
from estcli.symbolic.model import MOST_WRITTEN_OUT
from estcli.symbolic.translation import exact
from estcli.symbolic.working import Answer

T = TypeVar("T")

# In Python's function calls, of which about a million are made in a second.
CALLS_FOR_ONE, CALLS_FOR_MSE, CALLS_FOR_ALL = 1_500_000, 800_000, 4_000_000
MOST_IN_PIECES = 2  # draws that each bring their own breakpoints: n of them cut the data's space into n! cells
LONGEST = 1500  # characters, beyond which a table of values says more than the formula
MOST_DRAWS_AS_NUMBER = 60  # beyond this, a formula with their number in it has factorials too long to read


class Missing(NamedTuple):
    reason: str
    exists: bool = True  # whether there is such a thing, though it has no formula


class Search:
    """Each method leaves its answer in `found`, or the reason for none in `missing`, under the name of its field."""

    def __init__(self, problem: Problem, options: Options) -> None:
        self.problem, self.options, self.meter = problem, options, Meter(CALLS_FOR_ALL)
        self.setting = Setting(problem, letters_of(problem, options))
        self.has_model = self.setting.model is not None
        self.has_test = self._has_two_simple_hypotheses()
        if not (self.has_model or self.has_test or problem.moments):
            raise Inapplicable(
                "`derive` needs a prior and a likelihood, or else two hypotheses with no free unknown.",
                problem.spec.keys["hypotheses"].location,
            )
        self._lists = self._long_lists()
        self.settings = [Numbers(setting, options, self._lists) for setting in nearby_settings(self.setting)]
        self.numbers = self.settings[0]
        self.found: dict[str, Answer] = {}
        self.missing: dict[str, Missing] = {}
        self._algebras: dict[str, Algebra] = {}
        self._sources: dict[str, Algebra] = {}
        self._check_letters()

    def _has_two_simple_hypotheses(self) -> bool:
        try:
            hypotheses = self.problem.hypotheses
        except Inapplicable:
            return False
        return len(hypotheses) == 2 and not any(hypothesis.model.unknowns for hypothesis in hypotheses)

    def _long_lists(self) -> dict[str, np.ndarray]:
        """Those that a formula may name, since they are too long to write out."""
        spec, lists = self.problem.spec, {}
        shapes = {y.shape for y in self.setting.observed if y.distribution.shape and math.prod(y.shape) > MOST_LISTED}
        for name in (*spec.let, *spec.data.names) if shapes else ():
            with suppress(Failure):
                x = self.problem.value_of(name, Location(spec.file))
                if x.is_constant and x.shape in shapes and name.isidentifier():
                    lists[name] = x.value
        return lists

    def _check_letters(self) -> None:
        """A letter can't stand where a fixed number is needed, as in `range(n)`."""
        if not self.setting.letters or not self.setting.models:
            return
        algebra, spec = Algebra(self.settings[:1], counts_draws=False), self.problem.spec
        changes = [entry.value for entry in spec.hypotheses.values()] + [AS_WRITTEN] * self.has_model
        try:
            for lettered in map(algebra.lettered, changes if not isinstance(spec.joint, syntax.JointDensity) else ()):
                for name in spec.observed_names:
                    lettered.variable(name)
        except Invalid as mistake:
            message = f"With {listed(self.setting.letters)} as `symbols`, this can't be worked out. {mistake.message}"
            raise Invalid(message, mistake.location) from None

    def with_same_count(self) -> list[Numbers]:
        """The settings, each with the spec's own number of draws."""
        if not self.setting.free_counts:
            return self.settings
        others = [
            Setting(numbers.setting.problem, numbers.setting.letters)
            for numbers in self.settings[1:]
            if self.setting.letters
        ]
        return [self.numbers, *(Numbers(setting, self.options, self._lists) for setting in others)]

    def _algebra(self, way: str) -> Algebra:
        if way not in self._algebras:
            settings = self.settings if way == "any count" else self.with_same_count()
            self._algebras[way] = Algebra(settings, way == "any count", way == "written out")
        return self._algebras[way]

    def _next_way(self, way: str, fault: Exception) -> str | None:
        """Draws are summed with their count as a letter, or else as a number, or else each has a symbol of its own."""
        sizes = [math.prod(self.setting.shapes[y.name]) for y in self.setting.observed]
        if isinstance(fault, Exhausted) or any(self.setting.count_letter(y.name) for y in self.setting.observed):
            return None
        if isinstance(fault, NotSummable):
            most = MOST_IN_PIECES if fault.is_in_pieces else MOST_WRITTEN_OUT
            return "written out" if way != "written out" and sum(sizes) <= most else None
        is_worth_it = way == "any count" and self.setting.free_counts and 1 < max(sizes) <= MOST_DRAWS_AS_NUMBER
        return "this count" if is_worth_it else None

    def _find(
        self,
        field: str,
        work: Callable[[Algebra], Answer],
        check: Callable[[Checks, Sequence[str]], None],
        algebra: Algebra | None = None,
    ) -> None:
        calls = CALLS_FOR_MSE if field.startswith("mse.") else CALLS_FOR_ONE
        way: str | None = "any count"
        while way is not None:
            chosen = algebra or self._algebra(way)
            try:
                answer = self._checked(self._within_limit(partial(work, chosen), calls), partial(check, chosen.checks))
            except (NoFormula, Unchecked) as fault:
                self.missing[field] = Missing(str(fault))
                way = None if algebra else self._next_way(way, fault)
            else:
                self.found[field], self._sources[field] = answer, chosen
                self.missing.pop(field, None)
                return

    def _within_limit(self, work: Callable[[], T], calls: int = CALLS_FOR_ONE) -> T:
        """SymPy reports what it can't do by many kinds of exception, and one formula's failure spares the others."""
        if self.meter.calls > self.meter.limit:
            raise Exhausted
        try:
            with limited(calls, self.meter):
                return work()
        except NoFormula:
            raise
        except Invalid as mistake:
            raise NoFormula(f"it can't be worked in symbols. {mistake.message.rstrip('.')}") from None
        except Exception as fault:
            if os.environ.get("ESTCLI_DEBUG") == "1":
                raise
            raise NoFormula(f"the algebra stopped at a {type(fault).__name__}") from fault

    def _checked(self, answer: Answer, check: Callable[[Sequence[str]], None]) -> Answer:
        if max(len(formula.text) for formula in answer.written) > LONGEST:
            raise NoFormula("the one that was found is too long to read")
        try:
            check([formula.text for formula in answer.written])
        except Unchecked:
            if answer.rewritten is None:
                raise
            return self._checked(answer._replace(written=self._within_limit(answer.rewritten), rewritten=None), check)
        return answer

    @cached_property
    def unknowns(self) -> dict[str, Shape]:
        moments = self.problem.moments
        return {x.name: x.shape for x in (moments.unknowns if moments else self.numbers.unknowns)}

    def by_unknown(self, entries: Sequence[str]) -> dict[str, Sequence[str]]:
        ends = np.cumsum([0, *map(math.prod, self.unknowns.values())])
        return {name: entries[start:stop] for name, start, stop in zip(self.unknowns, ends, ends[1:], strict=False)}

    def _obstacle(self, estimator: str) -> str | None:
        """Why the solvers say that there is no such estimator, if they say so for all data."""
        numbers = self.numbers
        labelled = [x.name for x in numbers.unknowns if x.labels]
        if labelled and estimator in ("mmse", "lmmse"):
            return f"`{labelled[0]}` is a label, which has no mean."
        if estimator == "lmmse":
            found = numbers.linear()
            return found.message if isinstance(found, NoAnswer | Invalid) else None
        failures = []
        spread = numbers.observations.spread(SPREAD[0])
        for data in (spread[0], spread[len(spread) // 2], spread[-1]):
            if estimator == "mmse":
                results = [numbers.mean(x, data) for x in numbers.unknowns]
            else:
                results = [numbers.solution("mmse" if estimator == "posterior" else estimator, data)]
            messages = [result.message for result in results if isinstance(result, NoAnswer | Invalid)]
            if not messages:
                return None
            failures.append(messages[0])
        return failures[len(failures) // 2]

    def _exists(self, field: str, obstacle: str | None) -> bool:
        if obstacle is not None:
            self.missing[field] = Missing(obstacle, exists=False)
        return obstacle is None

    def _improper(self) -> str | None:
        improper = [x.name for x in self.numbers.unknowns if not x.distribution.is_proper]
        return f"The prior of `{improper[0]}` is improper." if improper else None

    def posterior(self) -> None:
        if not self._exists("posterior", self._obstacle("posterior")):
            return
        self._find("posterior", lambda way: way.estimators.posterior(), lambda checks, texts: checks.posterior(*texts))
        answer = self.found.get("posterior")
        if answer and answer.where and not self._sources["posterior"].checks.is_support(answer.where.text):
            self.found["posterior"] = answer._replace(where=None)

    def evidence(self) -> None:
        if self._exists("evidence", self._improper() or self._obstacle("posterior")):
            self._find("evidence", lambda way: way.estimators.evidence(), lambda checks, texts: checks.evidence(*texts))

    def estimator(self, name: str) -> None:
        def work(algebra: Algebra) -> Answer:
            return algebra.linear.estimates() if name == "lmmse" else getattr(algebra.estimators, name)()

        def check(checks: Checks, texts: Sequence[str]) -> None:
            formulas = self.by_unknown(texts)
            if name in ("map", "ml"):
                checks.maximum(name, formulas)
            for x in self.numbers.unknowns if name == "mmse" else ():
                checks.mean(x, formulas[x.name])
            for unknown, entries in formulas.items() if name == "lmmse" else ():
                checks.linear(unknown, entries)

        if self._exists(name, self._obstacle(name)):
            self._find(name, work, check)

    def mse(self, estimator: str) -> None:
        field = f"mse.{estimator}"
        labelled = [x.name for x in self.numbers.unknowns if x.labels]
        if not self._exists(field, self._improper() or (f"`{labelled[0]}` is a label." if labelled else None)):
            return
        if estimator not in self.found:
            is_absent = not self.missing[estimator].exists
            self.missing[field] = Missing(
                "There is no such estimator." if is_absent else "the estimator has none", not is_absent
            )
            return
        answer, algebra = self.found[estimator], self._sources[estimator]
        for other in ("lmmse", "ml", "map"):
            earlier = f"mse.{other}"
            is_tried = earlier in self.found or (earlier in self.missing and other in self.found)
            if is_tried and self._are_same(estimator, other):
                if earlier in self.found:
                    self.found[field] = self.found[earlier]._replace(steps=())
                else:
                    self.missing[field] = self.missing[earlier]
                return
        estimates = self.by_unknown([formula.text for formula in answer.written])
        pasted = {name: nested_text(entries, self.unknowns[name]) for name, entries in estimates.items()}

        def check(checks: Checks, texts: Sequence[str]) -> None:
            for name, entries_of_one in self.by_unknown(texts).items():
                if estimator == "lmmse":
                    checks.linear(name, estimates[name], entries_of_one)
                else:
                    checks.mse(pasted, name, entries_of_one)

        self._find(
            field,
            lambda way: way.linear.mse() if estimator == "lmmse" else way.estimators.mse(answer.formulas),
            check,
            algebra,
        )

    def _are_same(self, first: str, second: str) -> bool:
        """Whether two estimators are one formula, and so have one mean square error."""
        if self._sources[first] is not self._sources[second]:
            return False
        a, b = self.found[first], self.found[second]
        with suppress(NoFormula):
            return a.written == b.written or self._within_limit(partial(Estimators.are_equal, a.formulas, b.formulas))
        return False

    def log_ratio(self) -> None:
        self._find("log_ratio", lambda way: way.test.log_ratio(), lambda checks, texts: checks.log_ratio(*texts))

    def rule(self) -> None:
        result, written = self.numbers.test(), self.problem.spec.test
        if isinstance(result, Invalid):
            raise result
        if isinstance(result, Failure) or (written and written.statistic) or "log_ratio" not in self.found:
            reason = (
                "the test has a `statistic` of its own" if written and written.statistic else "the log ratio has none"
            )
            self.missing["rule"] = Missing(result.message if isinstance(result, Failure) else reason)
            return

        def work(algebra: Algebra) -> Answer:
            if result.rule == "neyman_pearson":
                return algebra.test.rule_of_size(algebra.setting_of_test("alpha", self.options))
            if result.rule in ("sequential", "cusum"):
                raise NoFormula("the test adds up the log ratio until it reaches a threshold")
            if result.rule == "minimax":
                raise NoFormula("the threshold has no closed form")
            return algebra.test.rule(algebra.log_threshold(result.rule, self.options))

        def check(checks: Checks, texts: Sequence[str]) -> None:
            checks.rule(*texts)

        self._find("rule", work, check, self._sources["log_ratio"])
        t = result.log_threshold
        if "rule" not in self.found and result.rule in ("neyman_pearson", "minimax") and t is not None:
            threshold = exact(0.0 if abs(t) < 1e-12 else float(t))
            if math.isfinite(t) and threshold != 0:
                threshold = int(np.sign(t)) * Decimal(repr(abs(float(t))))
            missing = self.missing["rule"]
            self._find("rule", lambda way: way.test.rule(threshold), check, self._algebra("this count"))
            if "rule" in self.missing:
                self.missing["rule"] = missing


def nested(entries: Sequence[str], shape: Shape) -> object:
    """A formula, or lists of them in an unknown's shape."""
    return np.array(entries, dtype=object).reshape(shape).tolist()


def nested_text(entries: Sequence[str], shape: Shape) -> str:
    if not shape:
        return entries[0]
    size = len(entries) // shape[0]
    return "[" + ", ".join(nested_text(entries[i : i + size], shape[1:]) for i in range(0, len(entries), size)) + "]"
