"""The likely fix for a name or a call that means nothing."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from estcli.distributions.catalogue import FAMILIES, suggest_family
from estcli.model.functions import FUNCTIONS
from estcli.spec.suggestions import closest, listed, suggest

# Other tools' words, in lower case, and what is written here in their place.
_FUNCTIONS = {
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2")},
    **dict.fromkeys(["expit", "inv_logit", "invlogit", "plogis"], "sigmoid"),
    **dict.fromkeys(["gammaln", "loggamma"], "lgamma"),
    **dict.fromkeys(["comb", "nchoosek", "ncr"], "choose"),
    **dict.fromkeys(["arange", "seq"], "range"),
    **dict.fromkeys(["length", "size", "count"], "len"),
    **dict.fromkeys(["avg", "average"], "mean"),
    **dict.fromkeys(["ifelse", "where"], "a if condition else b"),
    **dict.fromkeys(["date", "datetime", "to_datetime", "timestamp", "datenum"], 'date("2024-03-01")'),
    **dict.fromkeys(["pow", "power"], "x^y"),
    **dict.fromkeys(["dot", "matmul"], "a @ b"),
    **dict.fromkeys(["c", "array", "list"], "[1, 2, 3]"),
    **dict.fromkeys(["i0", "iv", "besseli"], "bessel_i(order, x)"),
    **dict.fromkeys(["pnorm", "normcdf", "ndtr"], "Phi"),
    **dict.fromkeys(["qnorm", "norminv", "probit"], "Phi_inv"),
    **dict.fromkeys(["std", "stdev", "stddev"], "sd"),
    **dict.fromkeys(["concatenate", "hstack", "vstack", "rbind", "append"], "concat"),
    **dict.fromkeys(["j0", "j1", "jv", "besselj"], "bessel_j(order, x)"),
    **dict.fromkeys(["arg", "phase"], "angle"),
    **dict.fromkeys(["ctranspose", "hermitian"], "conj(transpose(m))"),
    **{"re": "real", "im": "imag", "complex": "a + 1j*b", "conjugate": "conj", "convolve": "conv"},
    **{"radians": "deg2rad", "degrees": "rad2deg", "percentile": "quantile(v, p)", "variance": "var"},
    **{"mod": "a % b", "square": "x^2", "qfunc": "Q"},
    **{"maximum": "max", "minimum": "min", "cbind": "columns", "column_stack": "columns", "chol": "cholesky"},
}
_NAMES = {"true": "1", "false": "0", "π": "pi", "infinity": "inf", "infty": "inf", "oo": "inf"}
NEAR_MISS = 0.8  # of the letters of a function's name: a slip of one in five
_NO_VALUE = ("nan", "na", "none", "null")
DEFINE_IT = " Define it under `prior` if it is unknown, or under `let` if it is known."
_OWN_NAME = "to use a random value in another way, give it a name of its own under `prior`"


def unknown_function(written: str, is_defined: bool, headers: Iterable[str]) -> str:
    """`written` may have another tool's modules in front, as in `np.exp`."""
    name = written.rpartition(".")[2]
    if header := next((header for header in headers if header.replace(" ", "").startswith(f"{name}(")), None):
        return f' For the data column, write `column("{header}")`.'
    if is_defined:
        return f" For a product write `{name}*(...)`, and for an entry of a list `{name}[i]`."
    if name in FUNCTIONS:
        return f" A formula has no modules or attributes: write `{name}(...)`."
    if meant := _FUNCTIONS.get(name.casefold()):
        return f" Did you mean `{meant}`?"
    same = [f"`{function}`" for function in FUNCTIONS if function.casefold() == name.casefold()]
    if family := suggest_family(name):
        return f" Did you mean `{family}`{''.join(f' or {function}' for function in same)}? {_form(family)}"
    near = closest(name, FUNCTIONS, cutoff=NEAR_MISS)
    return (
        f" Did you mean `{near}`?" if near else ""
    ) + " `estcli distributions` lists the distributions and the functions."


def the_family(written: str) -> str:
    """For a function whose name is another tool's for a distribution."""
    family = suggest_family(written)
    return f" Did you mean `{family}`? {_form(family)}" if family else ""


def unknown_name(name: str, defined: Collection[str], bound: Collection[str]) -> str:
    """`bound` holds the variables of the density in which the name stands, if it stands in one."""
    if name in FAMILIES:
        return f" Define it under `prior` or `let`, or if it is the distribution, give its arguments. {_form(name)}"
    if name.casefold() in _NO_VALUE:
        return " A missing value or NaN can't be used. Leave it out, or use a data file with `missing: drop`."
    if name in ("i", "j") and not bound:
        return f"{DEFINE_IT} The imaginary unit is `1j`."
    if meant := _NAMES.get(name.casefold()):
        return f" Did you mean `{meant}`?"
    return (
        _product(name, defined)
        or suggest(name, [*defined, "flat"])
        or _as_family(name)
        or (f" A density is a formula of {listed(bound)}. Define other names under `prior` or `let`." if bound else "")
        or DEFINE_IT
    )


def _as_family(name: str) -> str:
    """`U[0, 1]`, `Gaussian` with no arguments, or the start of `log-normal`. Lower-case letters are just names."""
    family = "lognormal" if name == "log" else suggest_family(name) if name in "NU" or len(name) > 5 else None
    return f" Define it under `prior` or `let`, unless you meant a distribution. {_form(family)}" if family else ""


def _product(name: str, defined: Iterable[str]) -> str:
    """`wt` for `w*t`."""
    names = set(defined)
    splits = [first for first in names if name.startswith(first) and name[len(first) :] in names]
    return f" Did you mean `{min(splits)}*{name[len(min(splits)) :]}`?" if splits else ""


def misplaced_family(name: str) -> str:
    function = {
        "gamma": "exp(lgamma(x))",
        "beta": "exp(lgamma(a) + lgamma(b) - lgamma(a + b))",
        "logistic": "sigmoid(x)",
    }
    return (
        f" The {name} function is written `{function[name]}`." if name in function else ""
    ) + f" A distribution stands after a variable's name or `dist`, and may only be shifted and scaled: {_OWN_NAME}."


def _form(family: str) -> str:
    return f"It is written `{FAMILIES[family].signature()}`."
