"""Asks one piece of mathematics in several ways, and holds the answers to each other and to an outside reference.

    python tests/equivalence/generate.py FIRST COUNT

tries so many seeds, prints each wrong answer and each `not_converged`, and counts them. One seed also shows its specs.
"""

import sys
import tempfile
import time
from collections import Counter
from itertools import combinations
from pathlib import Path

import numpy as np
import references
import yaml
from models import as_formula, bounded_law, pick, positive_law, random_model, real_law, value_of, written
from scipy import stats

from estcli.graph.budget import budget
from estcli.options import Options
from estcli.run import Runner
from estcli.spec.reader import read_spec

WORK = 3e9  # counted operations, or a few seconds: a run that needs more is refused
SAMPLED = 6  # standard errors of a sampled reference
ROUNDING = 2e-8  # what an origin of millions costs, beside a spread of order 1


class Trial:
    """The runs of one seed, and what was wrong in them."""

    def __init__(self, folder):
        self.path, self.outcomes, self.wrong = Path(folder) / "model.yaml", [], []

    def run(self, command, spec, *fields):
        """The outcome, or None if it was refused."""
        self.path.write_text(text := yaml.safe_dump(spec, default_flow_style=None, width=10_000, sort_keys=False))
        with budget(WORK):
            outcome = Runner(read_spec(str(self.path))).run(command, Options(fields=frozenset(fields) or None))
        self.outcomes.append(outcome | {"text": text})
        if outcome["status"] == "invalid" or "A fault in estcli" in outcome.get("message", ""):
            self.wrong.append(f"{command}: {outcome['message']}")
        return outcome if outcome["status"] in ("ok", "no_answer") else None

    def answer(self, command, spec, *fields):
        """The same, where there is known to be an answer."""
        outcome = self.run(command, spec, *fields)
        if outcome and outcome["status"] != "ok":
            self.wrong.append(f"{command}: {outcome['message']}")
            return None
        return outcome

    def agree(self, what, *found):
        """Each is (value, error). Sampled errors are 3 standard errors, which many runs will now and then pass."""
        for (a, a_error), (b, b_error) in combinations(found, 2):
            a, b = float(a), float(b)
            if not (a == b or abs(a - b) <= 1.6 * (a_error + b_error) + ROUNDING * (1 + abs(a))):
                self.wrong.append(f"{what}: {a!r} ± {a_error:.1e} against {b!r} ± {b_error:.1e}")
                return


def estimates(outcomes, name):
    found = (outcome["estimates"].get(name) for outcome in outcomes)
    return [x for x in found if x and x.get("value") is not None]


def log_shift(model, writing, *, idle):
    """What the data's unit and an idle unknown add to a log likelihood."""
    return -len(model.y) * np.log(writing.unit) + (idle if "idle" in writing.spec["prior"] else 0)


def fit(trial, rng):
    """The maximum and its profile intervals don't depend on the writing, and no other point is more likely."""
    model = random_model(rng)
    writings = [written(model), written(model, rng)]
    outcomes = [(outcome, x) for x in writings if (outcome := trial.run("ml", x.spec))]
    fits = [(outcome, x) for outcome, x in outcomes if outcome["status"] == "ok" and not outcome["unbounded"]]
    logs = [
        float(outcome["log_likelihood"]) - log_shift(model, x, idle=stats.poisson.logpmf(2, 2)) for outcome, x in fits
    ]
    trial.agree("the greatest log likelihood", *((log, 1e-6) for log in logs))
    if logs and min(logs) < (rival := references.best_fit(model)) - 1e-5:
        trial.wrong.append(f"a log likelihood of {rival} beats {min(logs)}")
    unique = [outcome for outcome, _ in fits if outcome["unique"] and not outcome["on_boundary"]]
    if unique and len(fits) < len(outcomes):
        trial.wrong.append("one writing has a maximum, and the other none")
    for name in model.priors:
        found = estimates(unique, f"{name}_")
        trial.agree(f"ml of {name}", *((x["value"], x["error"]) for x in found))
        for side in (0, 1):
            ends = [float(x["interval"][side]) for x in found if x.get("interval") and x["interval"][side] is not None]
            trial.agree(f"an end for {name}", *((end, 1e-5 * (1 + min(abs(end), 1e9))) for end in ends))


def posterior(trial, rng):
    """Nor do the posterior's means, and its evidence is the numerator of the Bayes factor that `lrt` gives."""
    model = random_model(rng)
    writings = [written(model), written(model, rng)]
    outcomes = [(outcome, x) for x in writings if (outcome := trial.answer("mmse", x.spec))]
    reference = references.posterior(model, rng)
    known = (
        [[]] * (1 + len(model.priors))
        if reference is None
        else [[(x, SAMPLED * e)] for x, e in zip(*reference, strict=True)]
    )
    slack = 1e-6
    for name, outside in zip(model.priors, known[1:], strict=True):
        found = estimates([outcome for outcome, _ in outcomes], f"{name}_")
        trial.agree(f"the mean of {name}", *((x["value"], x["error"]) for x in found), *outside)
        errors = [max(x["error"], x.get("quantile_error") or 0) for x in found]
        trial.agree(
            f"the median of {name}",
            *((x["median"], 2 * e + 1e-6 * x["sd"]) for x, e in zip(found, errors, strict=True)),
        )
        trial.agree(f"the sd of {name}", *((x["sd"], 3 * x["error"] + 1e-6 * x["sd"]) for x in found))
        slack = max([slack, *(5 * x["error"] / x["sd"] for x in found)])
    idle = stats.nbinom.logpmf(2, 3, 0.5)
    logs = [(o["log_evidence"] - log_shift(model, x, idle=idle), slack) for o, x in outcomes if o.get("log_evidence")]
    if len(model.priors) < 3 and "idle" not in (x := writings[1]).spec["prior"]:
        hypotheses = {"true": {"given": x.fixing(model.truth)}, "free": {}}
        spec = {key: part for key, part in x.spec.items() if key != "derived"}
        if test := trial.answer("lrt", spec | {"hypotheses": hypotheses, "test": {"threshold": 1}}, "log_ratio"):
            at_truth = model.log_likelihood(np.array(list(model.truth.values())))
            logs.append((test["log_ratio"] + at_truth, 1e-6 + (test.get("error") or {}).get("log_ratio", 0)))
    trial.agree("the log evidence", *logs, *known[0])


def linear(trial, rng):
    """Nor does the linear estimate. Only noises that shift are sure to leave a variance."""
    while (model := random_model(rng)).noise in ("lognormal", "weibull", "poisson"):
        pass
    outcomes = [outcome for x in (written(model), written(model, rng)) if (outcome := trial.answer("lmmse", x.spec))]
    for name in model.priors:
        trial.agree(f"lmmse of {name}", *((x["value"], x["error"]) for x in estimates(outcomes, f"{name}_")))


def function_of(rng, law):
    """A formula of y with some feature in the bulk of the law or its tail, and the points where that lies."""
    at = round(float(law.ppf(pick(rng, [0.3, 0.6, 0.9, 0.999]))), 4)
    width = float(f"{law.std() * 10 ** rng.uniform(-4, -0.5):.1e}")
    cubes = np.cbrt([at**3 - width, at**3 + width])
    choices = [
        (f"y + 20*(abs(y - {at}) < {width})", [at - width, at + width]),
        (f"y + 20*(abs(y^3 - {at**3!r}) < {width})", cubes),
        (f"y + 20*exp(-((y - {at})/{width})^2)", at + width * np.arange(-8, 9)),
        (f"max(y, {at}) - abs(y)/2", [at, 0]),
        (f"tanh((y - {at})/{width})", at + width * np.arange(-20, 21)),
        (f"y*sin(3*y) + (y > {at})", [at]),
    ]
    return pick(rng, choices)


def average(trial, rng):
    """E[g], E[g^2] and P(g > c), through each command that takes an expectation."""
    laws = [pick(rng, [real_law(rng, 0.5, 1), positive_law(rng, 2), bounded_law(rng, -1, 3)]) for _ in range(2)]
    (law, other), is_pair = laws, rng.random() < 0.4
    formula, breakpoints = function_of(rng, law.reference)
    mean, square = (
        references.expectation(law.reference, lambda y, k=k: value_of(formula, {"y": y}) ** k, breakpoints)
        for k in (1, 2)
    )
    variables = {"y": as_formula(law, "y", *law.reference.support()) if rng.random() < 0.4 else law.family}
    if is_pair:
        variables["v"], formula = other.family, f"({formula})*v"
        mean, square = mean * other.reference.mean(), square * other.reference.moment(2)
    means, squares = [(mean, 1e-9)], [(square, 1e-9)]
    aside = {"likelihood": {"k": "normal(z, sd=1)"}, "observation": {"k": 0}, "derived": {"g": formula}}
    for command in ("mmse", "lmmse"):
        outcome = trial.answer(command, {"prior": variables | {"z": "normal(0, sd=1)"}} | aside)
        for x in estimates([outcome] if outcome else [], "g"):
            means.append((x["value"], x["error"]))
            variance = x["mse"] if command == "lmmse" else x["sd"] ** 2
            squares.append((variance + x["value"] ** 2, 1e-6 * square + 100 * x["error"]))
    data = {"prior": {"z": "flat"}, "likelihood": variables | {"k": "normal(z, sd=1)"}}
    if outcome := trial.answer("risk", data | {"risk": {"at": {"z": 0}, "estimators": {"own": {"z": formula}}}}):
        found = outcome["estimators"]["own"]["z"]
        if found["mse"] is not None:  # a refusal, with a note
            squares.append((found["mse"], found["error"] or 0))
    trial.agree(f"the mean of {formula}", *means)
    trial.agree(f"the mean square of {formula}", *squares)

    level, event = round(float(mean + 0.7 * (square - mean**2) ** 0.5), 4), []
    hypotheses = {"zero": {"given": {"z": 0}}, "one": {"given": {"z": 1}}}
    if test := trial.answer(
        "lrt", data | {"hypotheses": hypotheses, "test": {"statistic": formula, "threshold": level}}
    ):
        event.append((test["type_i"], test["error"]["type_i"]))
    outcome = trial.answer(
        "mmse", {"prior": variables | {"z": "normal(0, sd=1)"}} | aside | {"derived": {"g": f"{formula} > {level}"}}
    )
    trial.agree(
        f"P({formula} > {level})",
        *event,
        *((x["value"], x["error"]) for x in estimates([outcome] if outcome else [], "g")),
    )


QUESTIONS = (fit, posterior, average, fit, posterior, linear)


def attempt(seed, folder):
    trial = Trial(folder)
    with np.errstate(all="ignore"):
        QUESTIONS[seed % len(QUESTIONS)](trial, np.random.default_rng(seed))
    return trial


def main(first, count):
    tally = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first, first + count):
            start = time.perf_counter()
            trial = attempt(seed, folder)
            tally.update(outcome["status"] for outcome in trial.outcomes)
            tally.update(runs=len(trial.outcomes), wrong=bool(trial.wrong))
            refusals = [f"{x['command']}: {x['message']}" for x in trial.outcomes if x["status"] == "not_converged"]
            if (seconds := time.perf_counter() - start) > 5:
                print(f"seed {seed} took {seconds:.0f} s")
            for kind, lines in (("WRONG", trial.wrong), ("refused", refusals)):
                for line in lines:
                    print(f"seed {seed} {kind}: {line}", flush=True)
            for outcome in trial.outcomes if count == 1 else ():
                print(f"# {outcome['command']}: {outcome['status']}, {outcome.get('method')}\n{outcome['text']}")
    print(dict(tally))
    return tally["wrong"]


if __name__ == "__main__":
    sys.exit(bool(main(*map(int, sys.argv[1:]))))
