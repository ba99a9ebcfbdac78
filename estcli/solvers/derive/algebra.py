"""A problem in symbols: its model, its moments or its hypotheses, each built when first needed."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import sympy as sp

from estcli.model.assembly import AS_WRITTEN, Assembler
from estcli.model.letters import Lettered
from estcli.options import Options
from estcli.solvers.derive.checks import Checks
from estcli.solvers.derive.numerical import Numbers
from estcli.spec import syntax
from estcli.symbolic.decisions import Test
from estcli.symbolic.estimators import Estimators
from estcli.symbolic.functions import ONE, ZERO, Formula, NoFormula
from estcli.symbolic.linear import Linear
from estcli.symbolic.model import Model, Vocabulary
from estcli.symbolic.translation import exact


class Algebra:
    """One way to write the problem in symbols, with the checks at the settings for which that way must hold."""

    def __init__(self, settings: Sequence[Numbers], counts_draws: bool, writes_out: bool = False) -> None:
        first_setting = settings[0].setting
        self.checks, self.setting, self.spec = Checks(settings), first_setting, first_setting.problem.spec
        letters = {
            name: np.array([other.setting.letters[name] for other in settings]) for name in first_setting.letters
        }
        counts = {}
        for y in first_setting.observed:
            sizes = np.array([other.setting.shapes[y.name][:1] for other in settings], dtype=float).ravel()
            has_list_letter = len(y.shape) == 1 and any(
                value.shape == y.shape for value in first_setting.letters.values()
            )
            if (
                first_setting.count_letter(y.name)
                or has_list_letter
                or (counts_draws and y.name in first_setting.free_counts)
            ):
                counts[y.name] = (first_setting.count_letter(y.name) or f"len({y.name})", sizes)
        self.vocabulary = Vocabulary(len(settings), letters, counts, settings[0].lists, writes_out)
        self.assembler = Assembler(self.spec)

    def lettered(self, change: syntax.Hypothesis = AS_WRITTEN) -> Lettered:
        return Lettered(self.assembler, self.setting.shapes, change)

    def read(self, formula: syntax.Formula, change: syntax.Hypothesis = AS_WRITTEN) -> Formula:
        return self.vocabulary.translator().array(self.lettered(change).numbers(formula))[()]

    @cached_property
    def model(self) -> Model:
        assert self.setting.model is not None
        return Model(
            self.vocabulary, self.lettered(), [x.name for x in self.setting.model.unknowns], self.setting.shapes
        )

    @cached_property
    def estimators(self) -> Estimators:
        return Estimators(self.model)

    @cached_property
    def linear(self) -> Linear:
        given, written = self.setting.problem.moments, self.spec.moments
        if given is None or written is None:
            return self.estimators.linear
        names = [x.name for x in given.unknowns + given.observed]
        variables = [x for name in names for x in self.vocabulary.declare(name, self.setting.shapes[name]).flat]
        for x in variables:
            self.vocabulary.symbols.add_variable(x)
        if written.cov is None:
            mean, covariance = (np.frompyfunc(exact, 1, 1)(moment) for moment in (given.mean, given.cov))
        else:
            mean = [entry for name in names for entry in np.ravel(self.read(written.mean[name].value))]
            covariance = self.read(written.cov)
        return Linear(self.vocabulary.symbols, variables, sum(x.size for x in given.unknowns), mean, covariance)

    @cached_property
    def test(self) -> Test:
        changes = [entry.value for entry in self.spec.hypotheses.values()]
        if changes and self.spec.joint:
            raise NoFormula("hypotheses about a `joint` density aren't worked in symbols")
        if changes:
            return Test(
                [Model(self.vocabulary, self.lettered(change), [], self.setting.shapes) for change in changes], [{}, {}]
            )
        (x,) = self.model.unknowns
        return Test([self.model] * 2, [{x: value} for value in self.model.symbols.values[x]])

    def setting_of_test(self, name: str, options: Options) -> Formula:
        """From the command line, or else from the spec."""
        given = getattr(options, name)
        return self.read(getattr(self.spec.test, name)) if given is None else exact(given)

    def log_threshold(self, rule: str, options: Options) -> Formula:
        """Of any rule that doesn't depend on the test's error rates."""
        written = self.spec.test
        if rule == "ml":
            return ZERO
        if rule == "threshold":
            return sp.log(self.setting_of_test("threshold", options))
        if self.spec.hypotheses:
            changes = [entry.value for entry in self.spec.hypotheses.values()]
            first, second = (self.read(change.probability, changes[0]) for change in changes if change.probability)
        else:
            (x,) = self.model.unknowns
            first, second = (self.model.prior.given({x: value}).everywhere for value in self.model.symbols.values[x])
        false_alarm = miss = ONE
        if rule == "costs" and written and isinstance(written.costs, syntax.Costs):
            false_alarm, miss = self.read(written.costs.false_alarm), self.read(written.costs.miss)
        elif rule == "costs" and written and written.costs is not None:
            costs = self.read(written.costs)  # type: ignore[arg-type]
            false_alarm, miss = costs[1, 0] - costs[0, 0], costs[0, 1] - costs[1, 1]
        return sp.log(first * false_alarm / (second * miss))
