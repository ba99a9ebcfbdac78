"""Why each method is chosen, under the words by which a result's `method` names it."""

from __future__ import annotations

from estcli.outcome import Outcome

MAXIMA = {
    "every value compared": "The unknown has few enough values to compare them all.",
    "global search": "With one unknown, its whole range can be searched.",
    "complete by interval bounds": "Bounds on the formula show that no higher peak lies elsewhere.",
    "not proved complete": "The formula couldn't be bounded tightly enough to rule out a very narrow peak.",
    "pole of the density": "The posterior is proper and its density grows without bound there, so that is its mode.",
    "every discrete value": "The discrete unknowns have few enough combinations to try them all.",
    "search of the discrete": "The discrete unknowns have too many combinations to try them all.",
    "least squares by QR": "The noise is normal and its mean is linear in the unknowns, so one solve is exact.",
    "least squares from many starts": "The noise is normal, but its mean isn't linear and may have several optima.",
    "concave objective": "The formula is concave, so the one peak that Newton's method reaches is the highest.",
    "Newton from many starts": "The formula doesn't show that there is only one peak.",
    "finished on a boundary or a kink": "There the slope need not be 0, so a barrier method finds the maximum.",
}
MEASURES = {
    "exact sum": "Discrete unknowns with few enough values that matter are summed over.",
    "entry by entry": "Given the other unknowns, the entries of a discrete list are independent.",
    "adaptive summation": "One whole number with many values is summed in panels, refined where the mass is.",
    "adaptive quadrature": "One continuous value is integrated in panels, refined where the mass is.",
    "complete by interval bounds": "Bounds on the formula show that no mass that matters lies elsewhere.",
    "not proved complete": "The formula couldn't be bounded tightly enough to rule out a very narrow peak.",
    "closed form": "Unknowns that enter linearly, with normal noise and normal or flat priors, integrate exactly.",
    "trapezoid cubature": "At most three continuous unknowns need integrating, and their density is smooth.",
    "nested adaptive quadrature": "At most three unknowns need integrating, and one lattice doesn't resolve them.",
    "importance sampling": "Quadrature is out of reach, and a fitted proposal passed the check on its weights.",
    "Hamiltonian": "Quadrature is out of reach, and no fitted proposal matched the density well enough.",
    "Metropolis": "The discrete unknowns have too many combinations to sum.",
}
LINEAR = {
    "exact moments": "The model is affine or polynomial, so its moments follow from those of its parts.",
    "given moments": "The spec gives the means and covariances.",
    "moments by": "Some mean or variance is no low polynomial, so it is averaged over the prior.",
    "sampling the prior": "Quadrature is out of reach, so the model is drawn from directly.",
    "over each entry": "It acts on each entry of a list of independent values by itself.",
}
TESTS = {
    "over the region": "One number is observed, so the region is found from roots and its probability is exact.",
    "decision regions": "At most two numbers are observed, so each hypothesis's region can be integrated.",
    "every outcome": "The data have few enough outcomes to add them all.",
    "statistic is normal": "The data are normal and the statistic is linear in them.",
    "statistic is constant": "The statistic doesn't depend on the data.",
    "quadratic form": "The data are normal and the statistic is quadratic in them.",
    "law of the sum": "The statistic is a sum of independent terms, whose law follows from that of each.",
    "nested linear models": "Both hypotheses are normal linear models, so the ratio has a known law at any size.",
    "sampling": "No exact method fits this statistic, so its tails are sampled, with their errors.",
    "Bayes factor": "The hypotheses leave unknowns free, and their priors are averaged over.",
    "generalised": "The hypotheses leave unknowns free, and each is taken at its best fit.",
    "simulat": "The ratio's law under the null has no exact form here, so the data are drawn again.",
    "Wilks": "The data can't be drawn again at a fair cost, so the large-sample chi-squared law stands in.",
    "likelihoods": "The decision needs only the likelihoods at the observation.",
}
RISKS = {
    "exact integral": "One number is observed, so the errors are integrated over it.",
    "exact sum": "The data are discrete, with few enough outcomes that matter to add them all.",
    "simulation": "The sample space is too large to integrate or sum over, so all estimators get the same draws.",
}
REASONS = {"map": MAXIMA, "ml": MAXIMA, "mmse": MEASURES, "lmmse": LINEAR | MEASURES, "lrt": TESTS, "risk": RISKS}


def reasons(command: str, result: Outcome) -> list[str]:
    if result["status"] != "ok":
        return [f"{command}: no method gave an answer"]
    method, table = result["method"], REASONS[command]
    found = [words for words in table if words in method]
    own = [words for words in found if not any(words in longer for longer in found if longer != words)]
    return [f"{command}: {method}", *(f"  {table[words]}" for words in own)]
