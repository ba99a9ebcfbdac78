"""Matching a call's arguments to a family's parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from estcli.distributions.parameters import Parameter, shown
from estcli.errors import Invalid
from estcli.graph.expr import Expr
from estcli.spec.suggestions import listed, quote, suggest

# Other tools' names for arguments, each with the names of ours that it may mean, the likeliest first.
OTHER_NAMES = {
    "mu m loc location mean avg average center centre μ x0 meanlog": "mean loc mu rate",
    "sigma std stdev stddev sd scale s σ sdlog standard_deviation": "sd sigma scale",
    "variance sigma2 sigmasq v var": "var cov",
    "covariance sigma cov_matrix covariance_matrix": "cov",
    "tau prec τ": "precision",
    "lambda lam lambd λ l beta β": "rate",
    "alpha α concentration1 shape1": "a shape",
    "beta β concentration0 shape2": "b scale",
    "a k c concentration": "shape alpha kappa",
    "theta θ b eta gamma lambda": "scale",
    "a min minimum lower lo lb left start from": "low minimum",
    "b max maximum upper hi ub right stop to": "high",
    "c peak": "mode",
    "prob probs probability probabilities theta pvals": "p",
    "logits log_odds": "logit",
    "size trials total_count n r k": "n successes",
    "nu ν dof k n degrees_of_freedom": "df",
    "ncp lambda noncentrality": "nc",
    "xm x_m xmin x_min scale": "minimum",
}


def bind(
    family: str, parameters: Sequence[Parameter], positional: Sequence[Expr], named: Mapping[str, Expr]
) -> dict[str, Expr]:
    """Each argument under its name."""
    form = f"It is written `{family}({', '.join(map(str, parameters))})`."
    names = [name for parameter in parameters for name in parameter.spellings]
    free = [name for name in names if name not in named]
    unknown = [word for word in named if word not in names]
    slips = [f"`{family}` has no argument called {quote(word)}.{suggest(word, free, OTHER_NAMES)}" for word in unknown]
    if slips:
        raise Invalid(" ".join([*slips[: len(parameters) + 1], form]))
    if len(positional) > len(parameters):
        raise Invalid(f"`{family}` is given {len(positional)} arguments, which is too many. {form}")
    arguments = {}
    for place, parameter in enumerate(parameters):
        given = [name for name in parameter.spellings if name in named]
        if len(given) > 1:
            raise Invalid(f"`{family}` is given both `{given[0]}` and `{given[1]}`. Give only one of them.")
        if place < len(positional):
            if given:
                raise Invalid(f"`{family}` is given `{given[0]}` twice: by position and by name. {form}")
            arguments[_name_by_position(family, parameter, positional[place])] = positional[place]
        elif given:
            arguments[given[0]] = named[given[0]]
        elif parameter.default is None:
            raise Invalid(f"`{family}` needs {listed(parameter.spellings, 'or')}. {form}")
    return arguments


def _name_by_position(family: str, parameter: Parameter, argument: Expr) -> str:
    """Books disagree on what some positions mean, and all their readings agree only on the number 1."""
    readings = [name for name, spelling in parameter.spellings.items() if not spelling.needs_name]
    if len(readings) > 1 and not argument.equals(1):
        options = listed((f"{name}={shown(argument)}" for name in readings), "or")
        raise Invalid(f"Books disagree on what this argument of `{family}` means, so name it: {options}.")
    return readings[0]
