"""What each command gives, and the options that act on it. An option has one name in Python and as a flag."""

from __future__ import annotations

from typing import NamedTuple

CHANGES = ("set", "data", "sweep", "by", "each")
SEARCHES = ("find", "until", "integer")
INTERVALS = ("level", "side")
DIAGNOSTICS = ("goodness", "residuals")
RULES = ("rule", "threshold", "alpha")
SAMPLING = ("tolerance", "seed")
PICTURES = ("explain", "plot", "save_plot")
BATCHES = ("jobs", "timeout", "shard")


class Command(NamedTuple):
    summary: str
    options: tuple[str, ...]


def _solving(summary: str, *own: str) -> Command:
    return Command(summary, (*CHANGES, *SEARCHES, *own, *PICTURES, *BATCHES))


COMMANDS = {
    "map": _solving("The most probable value of the unknowns.", "plot_x"),
    "ml": _solving("The maximum-likelihood fit, with standard errors.", *INTERVALS, *DIAGNOSTICS, *SAMPLING, "plot_x"),
    "mmse": _solving("The posterior mean, and the posterior around it.", *INTERVALS, "draws", *SAMPLING, "plot_x"),
    "lmmse": _solving("The best linear estimator.", *SAMPLING),
    "lrt": _solving("The likelihood-ratio test, with its error rates.", *RULES, "roc", "at", *SAMPLING),
    "risk": _solving("Each estimator's mean square error, bias and variance.", "at", *SAMPLING),
    "crlb": _solving("The Cramer-Rao bound, and Fisher's information.", "at", *SAMPLING),
    "derive": Command(
        "Each estimator as a formula of the observation.", (*CHANGES, "symbols", *RULES, *PICTURES, *BATCHES)
    ),
    "simulate": Command("New data from the model, as CSV.", (*CHANGES, "at", "seed", "output", "explain", *BATCHES)),
    "solve": _solving(
        "Every estimator and test that applies, side by side.",
        *INTERVALS,
        "goodness",
        *RULES,
        "roc",
        "at",
        *SAMPLING,
        "plot_x",
    ),
    "check": Command(
        "Compare each spec's results with its expect block.", ("by", "each", "junit", "update", *SAMPLING, *BATCHES)
    ),
}
