"""What each solver returns. Field names are those of the JSON output, and `None` is a field that doesn't apply.

Numbers may be Python's or NumPy's, and a vector's fields are arrays or lists with an entry for each component.
Infinities stay floats here. These are named tuples, which take a tenth of a dataclass's time to define:
build them by keyword, and change them with `_replace`. A postponed annotation would be compiled, so none is.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from estcli.method import Method

Values: TypeAlias = Any  # a number or a label, or an array or nested list of them
Label: TypeAlias = Any  # a hypothesis's name, or a value of a discrete variable


class Estimate(NamedTuple):
    """One unknown or derived quantity. Each command fills its own fields.

    One with no mean has no `value`, but may have a `median` and an `interval`. In a vector, such an entry is NaN.
    """

    value: Values = None
    error: Values = None  # absolute and numerical; for a sampled value, 3 standard errors
    se: Values = None  # ml
    sd: Values = None  # mmse
    sd_error: Values = None  # mmse: of a sampled sd, where it exceeds `error`
    median: Values = None  # mmse
    interval: Values = None  # ml and mmse: [low, high], or such a pair for each component
    interval_method: str | None = None  # ml: exact or profile
    quantile_error: Values = None  # mmse: of the median and the interval's ends, where it exceeds `error`
    hpd: Values = None  # mmse: a list of [low, high]
    probabilities: Mapping[Label, float] | Sequence[Mapping[Label, float]] | None = None  # mmse
    gain: Values = None  # lmmse: an entry for each observed value, and a row for each component
    offset: Values = None  # lmmse
    mse: Values = None  # lmmse
    labels: Sequence[str] | None = None  # of the entries or rows, where `per` gives them


class Covariance(NamedTuple):
    """A matrix over the unknowns' components, named as `x` or `slopes[0]`, in the prior's order."""

    names: Sequence[str]
    matrix: Values


class MapResult(NamedTuple):
    """The argmax of f(y | x) f(x). A derived quantity that has no estimate maps to `None`."""

    estimates: Mapping[str, Estimate | None]
    method: Method
    notes: Sequence[str] = ()
    unique: bool = True
    ties: Sequence[Mapping[str, Values]] | None = None
    plateau: Values = None
    on_boundary: bool = False
    unbounded: bool = False
    latent: Mapping[str, Estimate] | None = None  # each one's mean and sd, given the data and the estimate


class Goodness(NamedTuple):
    """How well an ML fit agrees with its data. A small `p_value` says that the model doesn't describe them."""

    statistic: str  # chi_squared, deviance or anderson_darling
    value: float
    df: int | None = None
    p_value: float | None = None
    error: float | None = None  # of the p-value
    draws: int | None = None  # the data sets that the bootstrap fitted; None for an exact p-value


class MlResult(NamedTuple):
    """The argmax of f(y | x). `level` and `side` are those of the intervals, where there are any."""

    estimates: Mapping[str, Estimate | None]
    method: Method
    notes: Sequence[str] = ()
    unique: bool = True
    ties: Sequence[Mapping[str, Values]] | None = None
    plateau: Values = None
    on_boundary: bool = False
    unbounded: bool = False
    latent: Mapping[str, Estimate] | None = None  # each one's mean and sd, given the data and the estimate
    log_likelihood: float | None = None
    aic: float | None = None
    bic: float | None = None
    covariance: Covariance | None = None
    level: float | None = None
    side: str | None = None
    goodness: Goodness | None = None
    residuals: Mapping[str, Values] | None = None  # the columns of `--residuals`; not in the JSON


class MmseResult(NamedTuple):
    """E[X | Y = y], and the posterior around it. `level` and `side` are those of the intervals."""

    estimates: Mapping[str, Estimate | None]
    method: Method
    notes: Sequence[str] = ()
    mse: float | None = None
    log_evidence: float | None = None
    log_evidence_error: float | None = None
    covariance: Covariance | None = None
    level: float | None = None
    side: str | None = None
    draws: Mapping[str, Values] | None = None  # [draw, *shape] for each estimate; not in the JSON


class LmmseResult(NamedTuple):
    """The best estimator of the form gain @ y + offset."""

    estimates: Mapping[str, Estimate | None]
    method: Method
    notes: Sequence[str] = ()
    covariance: Covariance | None = None
    observed: Mapping[str, int] | None = None  # variable -> how many entries of a gain are its own, in order


class Randomized(NamedTuple):
    """The test that says H1 with this probability where L = T."""

    probability: float
    type_i: float
    type_ii: float


class PlainRule(NamedTuple):
    """The same test in the units of a plain statistic, of which L is a function."""

    statistic: str  # such as "mean(y)", "sum(y^2)" or "sum(weights*y)"
    region: Values  # the intervals of that statistic in which the test says H1
    in_words: str  # such as "mean(y) > 0.520148"
    observed: float | None = None
    weights: Values = None  # of "sum(weights*y)"


class Roc(NamedTuple):
    """Points of the curve of power against type I error, in rising order."""

    type_i: Values
    power: Values
    log_threshold: Values = None


class Criteria(NamedTuple):
    """One hypothesis at its best fit. `weight` is exp(-score/2) for the rule's own score, as a share of their total."""

    log_likelihood: float
    aic: float
    bic: float
    weight: float


class LrtResult(NamedTuple):
    """A test and its error probabilities. A finite number that no double holds is `None` beside its `log_` twin."""

    method: Method
    notes: Sequence[str] = ()
    hypotheses: Sequence[Label] = ()  # their names, the null first
    rule: str | None = None
    rule_in_words: str | None = None  # such as "say signal when y > 1.645"
    plain_rule: PlainRule | None = None
    threshold: Values = None  # [low, high] in a sequential test
    log_threshold: Values = None
    statistic: float | None = None  # the user's own, at the observation
    ratio: float | None = None
    log_ratio: float | None = None
    decision: Label = None
    stopped_at: float | None = None  # the draws that a sequential test used. NaN, as `decision` is, if it goes on
    mean_draws: Values = None  # of a sequential test, under each hypothesis
    run_length: float | None = None  # a CUSUM's mean draws to an alarm under the first hypothesis
    delay: float | None = None  # and under the second
    tie: bool | None = None
    borderline: bool | None = None  # the observed statistic lies within the threshold's numerical error
    type_i: float | None = None
    type_ii: float | None = None
    power: float | None = None
    log_type_i: float | None = None
    log_type_ii: float | None = None
    p_error: float | None = None
    bit_error_rate: float | None = None
    bayes_risk: float | None = None
    posterior: Mapping[Label, float] | None = None
    p_value: float | None = None
    log_p_value: float | None = None
    p_value_wilks: float | None = None
    df: int | None = None
    fits: Mapping[Label, Mapping[str, Values]] | None = None
    scores: Mapping[Label, Criteria] | None = None
    region: Values = None
    randomized: Randomized | None = None
    least_favourable: Mapping[Label, float] | None = None
    confusion: Mapping[Label, Mapping[Label, float]] | None = None
    auc: float | None = None
    roc: Roc | None = None
    error: Mapping[str, Values] | None = None  # field -> its error: one number, or one of the field's own shape


class Risk(NamedTuple):
    """How one estimator of one unknown errs. `bias` and `variance` are those of estimate minus truth."""

    mse: Values = None
    bias: Values = None
    variance: Values = None
    error: Values = None  # of mse
    mean: Values = None  # of the estimate itself
    bias_error: Values = None  # of bias and mean


class RiskResult(NamedTuple):
    """Estimator -> unknown -> its risk. An estimator that has none maps to `None`, with a note."""

    estimators: Mapping[str, Mapping[str, Risk] | None]
    method: Method
    notes: Sequence[str] = ()
    at: Mapping[str, Values] | None = None  # the true values; None for the average over the prior
    crlb: Mapping[str, Values] | None = None
    prior_mean: Mapping[str, Values] | None = None  # E[X], to stand beside each estimator's mean
    labels: Mapping[str, Sequence[str]] | None = None  # of the entries of each list that `per` gives them


class CrlbResult(NamedTuple):
    """The least variance of an unbiased estimator. A derived quantity that has no bound maps to `None`, with a note."""

    crlb: Mapping[str, Values]
    information: Covariance  # Fisher's. The last share of a simplex makes up for the others, and has no row
    method: Method
    notes: Sequence[str]
    at: Mapping[str, Values]
    error: Mapping[str, Values]  # field -> its error, in the field's own shape
    labels: Mapping[str, Sequence[str]] | None = None  # of the entries of each list that `per` gives them


class DeriveResult(NamedTuple):
    """Formulas, as text in the spec's language. One that wasn't found, or doesn't exist, is `None`."""

    formulas: Mapping[str, Values]  # posterior, evidence, log_ratio, rule; and estimator -> unknown -> formula
    mse: Mapping[str, Values]  # estimator -> unknown -> formula
    method: Method
    notes: Sequence[str] = ()
    symbols: Mapping[str, Values] | None = None  # the letters, with the values near which the formulas hold
    missing: Mapping[str, str] | None = None  # why each entry that is `None` has no formula
    values: Mapping[str, Values] | None = None  # `at` some observations, the estimators that have no formula
    sheet: Mapping[str, Values] | None = None  # the results and the working, in text and LaTeX; not in the JSON


class SimulateResult(NamedTuple):
    """One data set, and the true values behind it."""

    data: Mapping[str, Values]  # the columns that the spec uses, and each observed variable that no column gives
    at: Mapping[str, Values]  # of the unknowns and the latent variables
    method: Method
    notes: Sequence[str] = ()


Estimation: TypeAlias = MapResult | MlResult | MmseResult | LmmseResult
Result: TypeAlias = Estimation | LrtResult | RiskResult | CrlbResult | DeriveResult | SimulateResult
