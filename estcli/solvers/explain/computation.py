"""The expression that a command maximises or integrates, and why by its method."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from estcli.inference.target import Variable
from estcli.model.model import Model
from estcli.outcome import Outcome, has_results
from estcli.solvers.explain.description import draw_count
from estcli.solvers.explain.notation import written

if TYPE_CHECKING:
    from estcli.model.build import Problem

GOODNESS = {
    "chi_squared": "the sum of squared residuals, in units of the noise",
    "deviance": "twice the fall in log likelihood from a fit that meets every reading",
    "anderson_darling": "Anderson and Darling's distance of the readings' cdf values from the uniform law",
}


def method_lines(command: str, result: Outcome) -> list[str]:
    if not has_results(result):
        return [f"{command}: no method gave an answer"]
    return [f"{command}: {result['method']}", *(f"  {reason}" for reason in result["method"].reasons)]


def _log_terms(model: Model, variables: tuple[Variable, ...]) -> str:
    terms = []
    for x in variables:
        count, parents = draw_count(x, (model.observation or {}).get(x.name)), ", ".join(sorted(x.distribution.names))
        term = f"log f({x.name}{'[i]' * (count > 1)}{f' | {parents}' if parents else ''})"
        terms.append(f"sum of {count:,} terms {term}" if count > 1 else term)
    return " + ".join(terms)


def _log_likelihood(model: Model) -> str:
    if not model.latent:
        return _log_terms(model, model.observed)
    return f"log f({_names(model.observed)}{f' | {_names(model.unknowns)}' * bool(model.unknowns)})"


def _names(variables: tuple[Variable, ...]) -> str:
    return ", ".join(x.name for x in variables)


def computed_lines(command: str, problem: Problem, model: Model | None, result: Outcome) -> list[str]:
    lines = _command_lines(command, problem, model, result)
    if model and model.latent and command not in ("lmmse", "lrt"):
        marginal = _log_likelihood(model).removeprefix("log ")
        lines.append(f"  {marginal} = integral over {_names(model.latent)} of exp(h),")
        lines.append(f"  h = {_log_terms(model, model.latent + model.observed)}")
        if flat := tuple(u for u in model.latent if not u.distribution.is_proper):
            lines.append(f"  with {_names(flat)} flat" + ", which makes this REML" * (command == "ml"))
    return lines


def _command_lines(command: str, problem: Problem, model: Model | None, result: Outcome) -> list[str]:
    if command == "lmmse" or model is None:
        return ["lmmse: E[X] + Cov(X, Y) Cov(Y)^-1 (y - E[Y]), for the unknowns X and all the observed values Y"]
    unknowns, data = _names(model.unknowns), _names(model.observed)
    log_joint = " + ".join(filter(None, [_log_terms(model, model.unknowns), _log_likelihood(model)]))
    if command == "map":
        return [f"map: the maximum over {unknowns} of {log_joint}"]
    if command == "ml":
        fit = f"ml: the maximum over {unknowns}, within the prior's support, of {_log_likelihood(model)}"
        return [fit, *(_goodness_lines(result["goodness"]) if "goodness" in result else ())]
    if command == "mmse":
        return [
            f"mmse: for each unknown x, (integral of x g) / (integral of g), over {unknowns}",
            f"  log g = {log_joint}",
        ]
    if command == "risk":
        over = f"{data}, at the true value" if problem.risk.at else f"{unknowns} and {data}"
        return [f"risk: the mean of estimate - truth, and of its square, over {over}"]
    if command == "simulate":
        return [f"simulate: one draw of {data}, given {unknowns}"]
    if command == "crlb":
        return [
            "crlb: g' I^-1 g' for each quantity g, where I = E[s s'] at the true values,",
            f"  and s is the gradient in {unknowns} of {_log_likelihood(model)}",
        ]
    return list(_test_lines(problem, data, result))


def _goodness_lines(goodness: Outcome) -> Iterator[str]:
    yield f"goodness: {GOODNESS[goodness['statistic']]}"
    if "draws" in goodness:
        yield f"  p is the share as great among {goodness['draws']:,} data sets, drawn from the fit and fitted again"
    elif "p_value" in goodness:
        yield "  p is the chi-squared tail, which is exact for a linear model"


def _test_lines(problem: Problem, data: str, result: Outcome) -> Iterator[str]:
    names, test = [hypothesis.name for hypothesis in problem.hypotheses], problem.spec.test
    if result.get("rule") in ("aic", "bic"):
        charge = "2 k" if result["rule"] == "aic" else "k log n"
        yield f"lrt: says the hypothesis h with the least {charge} - 2 log f({data} | h), where k values are fitted"
    elif result.get("rule") in ("sequential", "cusum"):
        yield f"lrt: adds up each draw's log(f({data} | {names[1]}) / f({data} | {names[0]})),"
        yield "  never going below 0, up to the threshold" if result["rule"] == "cusum" else "  as far as a threshold"
    elif len(names) > 2:
        yield f"lrt: f({data} | h) for each hypothesis h, weighted by the rule's probabilities and costs"
    elif test and test.statistic:
        yield f"lrt: says {names[1]} where {written(test.statistic)} is above the threshold"
    else:
        yield f"lrt: says {names[1]} where f({data} | {names[1]}) / f({data} | {names[0]}) is above the threshold"
    if problem.hypotheses[0].bits:
        yield "  bit_error_rate: the mean share of the bits that are said wrongly"
    for hypothesis in (each for each in problem.hypotheses if not each.is_simple):
        if latent := ", ".join(x.name for x in hypothesis.model.latent):
            yield f"  under {hypothesis.name}, f is averaged over {latent}"
        if free := ", ".join(x.name for x in hypothesis.model.without_idle_unknowns().unknowns):
            is_maximised = "fits" in result or "df" in result or not hypothesis.model.has_proper_prior
            yield f"  under {hypothesis.name}, f is {'maximised' if is_maximised else 'averaged'} over {free}"
        if latent := _names(hypothesis.model.latent):
            yield f"  under {hypothesis.name}, f is integrated over the latent {latent}"
