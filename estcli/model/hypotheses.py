"""The hypotheses of a spec, and its test."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from estcli.errors import Inapplicable, Invalid
from estcli.graph.expr import Shape, common_shape, constant, describe_shape
from estcli.graph.program import evaluate
from estcli.graph.rewrite.stable import past_overflow
from estcli.graph.structure import is_same
from estcli.inference.target import ancestors_first
from estcli.model.assembly import Assembler
from estcli.model.formulas import located
from estcli.model.mentions import mentions
from estcli.model.model import Model
from estcli.model.problem import Hypothesis, Test
from estcli.model.scope import Scope
from estcli.spec import syntax
from estcli.spec.suggestions import Mistakes, listed, quote, suggest

MOST_UNLISTED = 4096  # a prior such as `bernoulli(0.3)` counts as a table if it has no more values than this


def listed_hypotheses(assembler: Assembler) -> tuple[tuple[Hypothesis, ...], list[Scope]]:
    """Those under `hypotheses`, with the names as each has them."""
    spec = assembler.spec
    place = spec.keys["hypotheses"].location
    if len(spec.hypotheses) < 2:
        raise Invalid("A test needs at least two hypotheses, the null first.", place)
    assembler.memo.get("given", assembler.wording, lambda: _check_given(spec))
    scopes, models = _models(assembler, {})
    for name, model in zip(spec.hypotheses, models, strict=True):
        if missing := set(assembler.observed_names) - {y.name for y in model.observed}:
            raise Invalid(f"`{name}` has no likelihood for {listed(sorted(missing))}.", spec.hypotheses[name].location)
    versions = list(zip(*(model.observed for model in models), strict=True))
    with located(place):
        shapes = {ys[0].name: common_shape(*(y.written_shape for y in ys)) for ys in versions}
    if any(y.written_shape != shapes[y.name] for ys in versions for y in ys):
        scopes, models = _models(assembler, shapes)
    for ys in versions:
        if len({y.complex_shape is None for y in ys}) > 1:
            raise Invalid(f"`{ys[0].name}` is real under one hypothesis, and complex under another.", ys[-1].location)
        if len({y.distribution.support.is_discrete for y in ys}) > 1:
            message = f"`{ys[0].name}` is discrete under one hypothesis, continuous under another: there is no ratio."
            raise Invalid(message, ys[-1].location)
        first, *others = (y.distribution.support.atoms for y in ys)
        if not all(len(atoms) == len(first) and all(map(is_same, atoms, first)) for atoms in others):
            raise Invalid(f"`{ys[0].name}` must be clipped at the same values under each hypothesis.", ys[-1].location)
    chances, models = _probabilities(spec, scopes[0]), [model.without_idle_unknowns() for model in models]
    _check_same_flat_latent(models)
    if not (spec.test and spec.test.composite) and not all(model.has_proper_prior for model in models):
        models = [_with_proper_as_latent(model) for model in models]
    return tuple(map(Hypothesis, spec.hypotheses, chances, models)), scopes


def _with_proper_as_latent(model: Model) -> Model:
    """A generalised test integrates over proper priors, unless an improper one depends on them."""
    improper = [x.name for x in model.unknowns if not x.distribution.is_proper]
    maximised = ancestors_first(model.unknowns, of=improper)
    moved = tuple(x for x in model.unknowns if x not in maximised)
    if not moved:
        return model
    unknowns = tuple(x for x in model.unknowns if x in maximised)
    start = {x.name: model.start[x.name] for x in unknowns if x.name in model.start}
    return replace(model, unknowns=unknowns, latent=moved + model.latent, start=start)


def _check_same_flat_latent(models: list[Model]) -> None:
    """Each one's density of 1 has a unit, which must cancel from the ratio."""
    flat = [{(x.name, x.shape): x for x in model.latent if not x.distribution.is_proper} for model in models]
    for key, x in (pair for own in flat for pair in own.items()):
        if not all(key in own for own in flat):
            raise Invalid(
                f"`{x.name}` is a flat latent variable under some hypotheses only, so their likelihoods can't be"
                " compared. To test it, move it to `prior`.",
                x.location,
            )


def _models(assembler: Assembler, shapes: dict[str, Shape]) -> tuple[list[Scope], list[Model]]:
    scopes, models, mistakes = [], [], Mistakes()
    for entry in assembler.spec.hypotheses.values():
        with mistakes:
            scopes.append(assembler.scope(entry.value, shapes))
            models.append(assembler.model(scopes[-1]))
    mistakes.raise_any()
    return scopes, models


def _check_given(spec: syntax.Spec) -> None:
    """A name under `given` that nothing uses is a slip, which would leave the hypothesis as it was."""
    formulas = (spec.prior, spec.latent, spec.likelihood, spec.let, spec.derived, spec.hypotheses, spec.joint)
    used = {*spec.prior, *spec.latent, *mentions(formulas)}
    for hypothesis in spec.hypotheses.values():
        for name, entry in hypothesis.value.given.items():
            if name in spec.likelihood:
                raise Invalid(f"`{name}` is observed. Replace its distribution under `likelihood`.", entry.location)
            if name not in used:
                raise Invalid(f"Nothing in the model uses {quote(name)}.{suggest(name, used)}", entry.location)


def _probabilities(spec: syntax.Spec, scope: Scope) -> list[float | None]:
    formulas = [entry.value.probability for entry in spec.hypotheses.values()]
    if all(formula is None for formula in formulas):
        return [None] * len(formulas)
    chances = []
    for entry, formula in zip(spec.hypotheses.values(), formulas, strict=True):
        if formula is None:
            raise Invalid(
                f"`{entry.name}` has no `probability`. Give one to every hypothesis, or to none.", entry.location
            )
        chances.append(scope.number(formula, "A probability"))
        if not 0 <= chances[-1] <= 1:
            raise Invalid(f"A probability is between 0 and 1, not {chances[-1]:g}.", formula.location)
    if abs(sum(chances) - 1) > 1e-6:
        raise Invalid(
            f"The hypotheses' probabilities total {sum(chances):.7g}, not 1.", spec.keys["hypotheses"].location
        )
    return [chance / sum(chances) for chance in chances]


def table_hypotheses(spec: syntax.Spec, model: Model) -> tuple[Hypothesis, ...]:
    """One for each value of a single unknown with finitely many."""
    x, support = model.unknowns[0], model.unknowns[0].distribution.support
    if len(model.unknowns) == 1 and (points := x.distribution.constellation()) is not None:
        return _symbol_hypotheses(model, points)
    values: list[float] = []
    if len(model.unknowns) == 1 and not x.shape and x.distribution.is_proper:
        values = support.listed(MOST_UNLISTED) or []
    if len(values) < 2:
        raise Inapplicable(
            "There is nothing to test. Add `hypotheses`, or give one unknown a table: `{pmf: {0: 0.5, 1: 0.5}}`.",
            x.location,
        )
    law = spec.prior[x.name].value.form if x.name in spec.prior else None
    names = [(x.labels or {}).get(value, f"{value:.15g}") for value in values]
    if isinstance(law, syntax.Table) and len(law.rows) == len(values):
        names = [row.text for row in law.rows]
    chances = np.exp(evaluate(x.distribution.log_density(constant(values))))
    return tuple(
        Hypothesis(name, float(chance / chances.sum()), model, {x.name: np.array(value)})
        for name, chance, value in zip(names, chances, values, strict=True)
    )


def _symbol_hypotheses(model: Model, points: np.ndarray) -> tuple[Hypothesis, ...]:
    """Each is named by the number whose bits it carries. Those of a list of symbols follow one another."""
    (x,) = model.unknowns
    length = x.symbol.size // points[0].size
    bits = length * (len(points).bit_length() - 1)
    if bits >= MOST_UNLISTED.bit_length():
        raise Inapplicable(
            f"`{x.name}` has 2^{bits} values, and a test takes up to {MOST_UNLISTED:,}. `map` finds the likeliest.",
            x.location,
        )
    values = points[np.indices([len(points)] * length).reshape(length, -1).T].reshape(-1, *x.shape)
    return tuple(Hypothesis(str(k), 2.0**-bits, model, {x.name: value}, bits) for k, value in enumerate(values))


def compile_test(assembler: Assembler, hypotheses: tuple[Hypothesis, ...], scopes: list[Scope]) -> Test:
    test, scope = assembler.spec.test or syntax.Test(assembler.place("hypotheses")), scopes[-1]
    result = Test(test.rule, composite=test.composite, location=test.location)
    if test.at:
        at = {name: x for each in scopes for name, x in assembler.values_of_unknowns(each, test.at, "at").items()}
        _check_true_values(test, at, hypotheses)
        result = replace(result, at=at)
    result = replace(result, alpha=_rate(test.alpha, "alpha", scope), beta=_rate(test.beta, "beta", scope))
    if test.run_length is not None:
        result = replace(result, run_length=(length := scope.number(test.run_length, "`run_length`")))
        if not 1 < length < np.inf:
            raise Invalid(f"`run_length` is a number of draws above 1, not {length:g}.", test.run_length.location)
    if test.threshold is not None and test.rule == "sequential":
        result = replace(result, thresholds=_threshold_pair(test.threshold, scope))
    elif test.threshold is not None:
        result = replace(result, threshold=(threshold := scope.number(test.threshold, "`threshold`")))
        if threshold < 0 and test.statistic is None:
            raise Invalid(
                "`threshold` is on the ratio, not its logarithm, and can't be negative.", test.threshold.location
            )
    if test.costs is not None:
        result = replace(result, costs=_costs(test.costs, scope, len(hypotheses)))
    if (formula := test.statistic) is not None:
        statistic = scope.once(formula, set(), lambda: past_overflow(scope.numbers(formula)))
        observed = {y.name for y in hypotheses[0].model.observed}
        if statistic.shape:
            message = f"The statistic must be one number, but this is {describe_shape(statistic.shape)}. Sum it."
            raise Invalid(message, formula.location)
        if not statistic.names or statistic.names - observed:
            raise Invalid(f"The statistic must be a formula of {listed(sorted(observed))} alone.", formula.location)
        result = replace(result, statistic=statistic)
    return result


def _rate(formula: syntax.Formula | None, key: str, scope: Scope) -> float | None:
    if formula is None:
        return None
    rate = scope.number(formula, f"`{key}`")
    if not 0 < rate < 1:
        raise Invalid(f"`{key}` is a probability between 0 and 1, such as 0.05, not {rate:g}.", formula.location)
    return rate


def _threshold_pair(formula: syntax.Formula, scope: Scope) -> tuple[float, float]:
    pair = scope.fixed(formula, "`threshold`")
    if pair.shape != (2,) or not 0 < pair[0] <= pair[1] < np.inf:
        raise Invalid(
            "A sequential test's `threshold` is [low, high], such as [0.1, 20]: two positive values of the ratio,"
            " not of its logarithm.",
            formula.location,
        )
    return float(pair[0]), float(pair[1])


def _check_true_values(test: syntax.Test, at: dict[str, np.ndarray], hypotheses: tuple[Hypothesis, ...]) -> None:
    if len(hypotheses) > 2:
        raise Invalid("`at` gives the power of a test between two hypotheses.", test.location)
    free = [x for hypothesis in hypotheses for x in hypothesis.model.unknowns]
    for name, entry in test.at.items():
        if not any(x.name == name for hypothesis in hypotheses for x in hypothesis.model.variables):
            raise Invalid(f"`at` would have no effect on `{name}`: no hypothesis leaves it free.", entry.location)
    if missing := list(dict.fromkeys(x.name for x in free if x.name not in at)):
        raise Invalid(f"`at` gives no true value for {listed(missing)}.", test.location)
    for x in free:
        if not np.all(evaluate(x.distribution.log_allowed(x.symbol), at) > -np.inf):
            raise Invalid(f"The true value of `{x.name}` is outside its prior's support.", test.at[x.name].location)
    for hypothesis in hypotheses:
        if not all(x.distribution.is_proper for x in hypothesis.model.latent):
            continue
        drawn = hypothesis.model.simulate(np.random.default_rng(0), 1, at)
        if illegal := [y.name for y in hypothesis.model.observed if np.isnan(drawn[y.name]).any()]:
            raise Invalid(f"At these true values a parameter of `{illegal[0]}` is illegal.", test.location)


def _costs(costs: syntax.Costs | syntax.Formula, scope: Scope, count: int) -> np.ndarray:
    if isinstance(costs, syntax.Costs):
        matrix = np.array([[0, scope.number(costs.miss, "A cost")], [scope.number(costs.false_alarm, "A cost"), 0]])
    else:
        matrix = scope.fixed(costs, "`costs`")
    if matrix.shape != (count, count) or not np.isfinite(matrix).all():
        raise Invalid(
            f"With {count} hypotheses, `costs` is a finite {count} × {count} matrix, [said][true].", costs.location
        )
    return matrix
