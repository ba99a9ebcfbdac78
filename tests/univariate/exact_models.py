"""Random models whose answers have closed forms, at extreme scales. Each gives its spec, and command -> answers."""

import math
from typing import NamedTuple

import mpmath as mp
import numpy as np
from scipy import special

EPSILON = np.finfo(float).eps
DIGITS = mp.workdps(50)


class Near(NamedTuple):
    value: float
    slack: float  # the reference's own error; an estimate may also be off by the error that it reports
    most_error: float = math.inf


def estimate(value, spread):
    """To 1e-9 of the spread, as far as doubles allow. The model's own numbers are rounded, which is the slack."""
    value, spread = float(value), float(spread)
    return Near(value, 4 * EPSILON * abs(value), 1e-9 * spread + 200 * EPSILON * abs(value))


def roughly(value, scale=None, size=0.0):
    value = float(value)
    return Near(value, 1e-8 * abs(value if scale is None else float(scale)) + 200 * EPSILON * abs(float(size)))


def posterior(mean, variance, log_evidence=None, median=None):
    sd = mp.sqrt(variance)
    wanted = {"value": estimate(mean, sd if sd < mp.inf else 1e3 * mean), "sd": roughly(sd, size=mean)}
    if log_evidence is not None:
        wanted["log_evidence"] = roughly(log_evidence, 1 + abs(log_evidence) * 1e-5, abs(mean) / sd)
    if median is not None:
        wanted["median"] = roughly(median, min(sd, abs(median) * 1e3), median)
    return wanted


def linear(mean, variance):
    return {"value": roughly(mean, mp.sqrt(variance), 10 * mean)}


def log_uniform(rng, low, high):
    return float(10 ** rng.uniform(math.log10(low), math.log10(high)))


def spec(prior, likelihood, y):
    return {"prior": {"x": prior}, "likelihood": {"y": likelihood}, "observation": {"y": y}}


@DIGITS
def normal_mean(rng):
    noise = log_uniform(rng, 1e-12, 1e12)
    centre = noise * log_uniform(rng, 1e-2, 1e12) * rng.choice([0, 1, -1]).item()
    sd, n = noise * log_uniform(rng, 1e-3, 1e6), int(rng.integers(1, 8))
    y = (centre + (sd + noise) * rng.normal() * rng.choice([1, 30]) + noise * rng.normal(size=n)).tolist()
    average = mp.fsum(y) / n
    variance = 1 / (1 / mp.mpf(sd) ** 2 + n / mp.mpf(noise) ** 2)
    mean = variance * (centre / mp.mpf(sd) ** 2 + n * average / mp.mpf(noise) ** 2)
    return spec(f"normal(mean={centre!r}, sd={sd!r})", f"normal(mean=x, sd={noise!r})", y), {
        "map": {"value": estimate(mean, mp.sqrt(variance))._replace(slack=4 * EPSILON * max(map(abs, [centre, *y])))},
        "ml": {"value": estimate(average, noise), "se": roughly(noise / math.sqrt(n))},
        "mmse": posterior(mean, variance, median=mean),
        "lmmse": {"value": roughly(mean, mp.sqrt(variance), 10 * max(map(abs, [centre, *y])))},
    }


def _gamma_posterior(shape, rate, log_evidence):
    sd = mp.sqrt(shape) / rate
    mode = {"value": estimate(max(shape - 1, 0) / rate, sd), "unbounded": bool(shape < 1), "unique": True}
    median = special.gammaincinv(float(shape), 0.5) / rate if 0.1 < shape < 1e6 else None
    return {"map": mode, "mmse": posterior(shape / rate, sd**2, log_evidence, median)}


@DIGITS
def poisson_rate(rng):
    shape, level, unit = log_uniform(rng, 0.02, 100), log_uniform(rng, 0.01, 1e10), log_uniform(rng, 1e-12, 1e12)
    rate, y = shape * unit / level, rng.poisson(level, rng.integers(1, 6)).tolist()
    a, b = mp.mpf(shape) + sum(y), mp.mpf(rate) + len(y) * mp.mpf(unit)
    log_evidence = shape * mp.log(rate) - mp.loggamma(shape) + mp.loggamma(a) - a * mp.log(b)
    log_evidence += sum(k * mp.log(unit) - mp.loggamma(k + 1) for k in y)
    exposure = len(y) * mp.mpf(unit)
    return spec(f"gamma(shape={shape!r}, rate={rate!r})", f"poisson(x*{unit!r})", y), {
        **_gamma_posterior(a, b, log_evidence),
        "ml": {"value": estimate(sum(y) / exposure, math.sqrt(sum(y) + 1) / exposure), "on_boundary": not sum(y)},
        "lmmse": linear(a / b, a / b**2),
    }


@DIGITS
def exponential_rate(rng):
    shape, unit = log_uniform(rng, 0.02, 1e4), log_uniform(rng, 1e-12, 1e12)
    rate, y = unit * shape * log_uniform(rng, 1e-3, 1e3), rng.exponential(unit, rng.integers(1, 30)).tolist()
    a, b = mp.mpf(shape) + len(y), rate + mp.fsum(y)
    log_evidence = shape * mp.log(rate) - mp.loggamma(shape) + mp.loggamma(a) - a * mp.log(b)
    best = len(y) / mp.fsum(y)
    return spec(f"gamma(shape={shape!r}, rate={rate!r})", "exponential(rate=x)", y), {
        **_gamma_posterior(a, b, log_evidence),
        "ml": {"value": estimate(best, best), "se": roughly(best / math.sqrt(len(y)))},
        **({"lmmse": "no_variance"} if shape <= 2 else {}),
    }


@DIGITS
def binomial_chance(rng):
    a, b, n = log_uniform(rng, 0.03, 100), log_uniform(rng, 0.03, 100), int(log_uniform(rng, 1, 1e10))
    k = int(rng.choice([0, n, rng.binomial(n, rng.random()), rng.binomial(n, log_uniform(rng, 1e-9, 1))]))
    k = n - k if rng.random() < 0.5 else k
    p, q = mp.mpf(a) + k, mp.mpf(b) + (n - k)
    mean, variance = p / (p + q), p * q / (p + q) ** 2 / (p + q + 1)
    log_evidence = mp.log(mp.binomial(n, k) * mp.beta(p, q) / mp.beta(a, b))
    mode = 0 if p < 1 else 1 if q < 1 else (p - 1) / (p + q - 2)
    wanted = posterior(mean, variance, log_evidence)
    wanted["sd"] = roughly(mp.sqrt(variance))  # even within a few doubles of 1
    return spec(f"beta({a!r}, {b!r})", f"binomial(n={n}, p=x)", k), {
        "map": {"value": estimate(mode, mp.sqrt(variance)), "unbounded": bool(min(p, q) < 1)},
        "ml": {"value": estimate(mp.mpf(k) / n, math.sqrt(k * (n - k) / n + 1) / n), "on_boundary": k in (0, n)},
        "mmse": wanted,
        "lmmse": linear(mean, variance),
    }


@DIGITS
def normal_variance(rng):
    shape, unit = log_uniform(rng, 0.1, 30), log_uniform(rng, 1e-12, 1e12)
    scale, y = unit**2 * log_uniform(rng, 1e-3, 1e3), (unit * rng.normal(size=rng.integers(1, 7))).tolist()
    squares = mp.fsum(y, squared=True)
    a, b = shape + mp.mpf(len(y)) / 2, scale + squares / 2
    log_evidence = shape * mp.log(scale) - mp.loggamma(shape) + mp.loggamma(a) - a * mp.log(b)
    log_evidence -= len(y) * mp.log(2 * mp.pi) / 2
    variance = (b / (a - 1)) ** 2 / (a - 2) if a > 2 else mp.inf
    return spec(f"inverse_gamma({shape!r}, {scale!r})", "normal(mean=0, var=x)", y), {
        "map": {"value": estimate(b / (a + 1), b / a)},
        "ml": {"value": estimate(squares / len(y), squares)},
        "mmse": posterior(b / (a - 1), variance, log_evidence) if a > 1 else "no_mean",
    }


@DIGITS
def uniform_limit(rng):
    shape, least = log_uniform(rng, 0.05, 30), log_uniform(rng, 1e-12, 1e12)
    y = (least * log_uniform(rng, 0.1, 1e6) * rng.random(rng.integers(1, 40) if rng.random() < 0.5 else 1)).tolist()
    a, m = mp.mpf(shape) + len(y), mp.mpf(max(least, *y))
    variance = m**2 * a / (a - 1) ** 2 / (a - 2) if a > 2 else mp.inf
    log_evidence = mp.log(shape / a) + shape * mp.log(least) - a * mp.log(m)
    edge = {"value": estimate(m, 0), "unique": True}
    return spec(f"pareto({shape!r}, {least!r})", "uniform(0, x)", y), {
        "map": edge,
        "ml": edge,
        "mmse": posterior(a * m / (a - 1), variance, log_evidence, m * 2 ** (1 / a)),
    }


CONJUGATE_PAIRS = (normal_mean, poisson_rate, exponential_rate, binomial_chance, normal_variance, uniform_limit)


@DIGITS
def planted_spike(rng):
    """Narrow far normal parts beside a broad one, as a mixture or inside a formula, seen through normal noise."""
    unit, count = log_uniform(rng, 1e-9, 1e9), int(rng.integers(1, 6))
    parts = [(1.0, 0.0, unit)] + [
        (
            log_uniform(rng, 1e-6, 1),
            unit * log_uniform(rng, 0.1, 1e4) * rng.choice([-1, 1]).item(),
            unit * log_uniform(rng, 1e-7, 1e-2),
        )
        for _ in range(count)
    ]
    noise = max(abs(centre) for _, centre, _ in parts) * log_uniform(rng, 0.3, 10) + unit
    y, total = noise * rng.normal(), math.fsum(weight for weight, _, _ in parts)
    parts = [(weight / total, centre, sd) for weight, centre, sd in parts]
    if rng.random() < 0.5:
        prior = {"mixture": [{"weight": w, "dist": f"normal(mean={c!r}, sd={s!r})"} for w, c, s in parts]}
    else:
        terms = [f"{w / s!r}*exp(-((x - {c!r})/{s!r})^2/2)" for w, c, s in parts]
        prior = {"pdf": " + ".join(terms), "normalize": True}
    after = []
    for weight, centre, sd in parts:
        spread = mp.mpf(sd) ** 2 + mp.mpf(noise) ** 2
        mean = centre + (y - mp.mpf(centre)) * mp.mpf(sd) ** 2 / spread
        after.append((weight * mp.npdf(y, centre, mp.sqrt(spread)), mean, sd * noise / mp.sqrt(spread)))
    evidence = sum(w for w, _, _ in after)
    mean = sum(w * m for w, m, _ in after) / evidence
    variance = sum(w * ((m - mean) ** 2 + s**2) for w, m, s in after) / evidence

    def mode_from(x):
        for _ in range(60):
            pulls = [w * mp.npdf(x, m, s) / s**2 for w, m, s in after]
            x = mp.fdot(pulls, [m for _, m, _ in after]) / sum(pulls)
        return x

    def density(x):
        return sum(w * mp.npdf(x, m, s) for w, m, s in after)

    mode = mode_from(max((m for _, m, _ in after), key=density))
    prior_mean = sum(mp.mpf(w) * c for w, c, _ in parts)
    prior_variance = sum(w * ((c - prior_mean) ** 2 + s**2) for w, c, s in parts)
    gain = prior_variance / (prior_variance + noise**2)
    wanted = posterior(mean, variance, mp.log(evidence))
    wanted["value"] = wanted["value"]._replace(slack=1e-13 * float(mp.sqrt(variance) + abs(mean)))
    return spec(prior, f"normal(mean=x, sd={noise!r})", y), {
        "map": {"value": estimate(mode, unit), "unique": True},
        "mmse": wanted,
        "lmmse": linear(prior_mean + gain * (y - prior_mean), prior_variance),
    }


@DIGITS
def power_tail(rng):
    """A beta-prime posterior x^(p-1) (1+x)^-(p+q), at or beside the powers where its total and its moments fail."""
    unit = log_uniform(rng, 1e-12, 1e12)
    p = float(rng.choice([-0.5, 0, 0.01, 0.3, 1, 1, 2.5, 2.5, 7, 7]))
    q = float(rng.choice([0, 1, 2])) + float(rng.choice([0, 0, -0.01, 0.01, 0.1, 0.5, 3]))
    # The likelihood of one success is 1 / (1 + x / unit).
    prior = {"pdf": f"(x/{unit!r})^({p - 1!r}) * (1 + x/{unit!r})^({1 - p - q!r})", "support": [0, "inf"]}
    model = spec(prior | {"normalize": True}, f"bernoulli(1/(1 + x/{unit!r}))", 1)
    if p <= 0 or q <= 1:
        return model, {"mmse": "improper_posterior" if p <= 0 or q <= 0 else "no_mean"}
    p, q = mp.mpf(p), mp.mpf(q)
    variance = unit**2 * p * (p + q - 1) / (q - 2) / (q - 1) ** 2 if q > 2 else mp.inf
    wanted = posterior(unit * p / (q - 1), variance, mp.log((q - 1) / (p + q - 1)))
    wanted["value"] = wanted["value"]._replace(slack=1e-12 * wanted["value"].value)
    mode = estimate(unit * max(p - 1, 0) / (q + 1), unit)
    return model, {"mmse": wanted, "map": {"value": mode, "unbounded": bool(p < 1)}}


@DIGITS
def low_spike(rng):
    """A narrow part of some other family, which may stand only a little above a uniform prior. One success is seen."""
    centre, sharpness, height = rng.uniform(0.05, 0.9), log_uniform(rng, 1e3, 1e6), log_uniform(rng, 1e-2, 1e3)
    weight, k, c = min(height * centre / sharpness, 0.5), mp.mpf(sharpness), mp.mpf(centre)
    shape, rate = sharpness**2, sharpness**2 / centre
    part, moment = [
        (f"weibull({sharpness!r}, {centre!r})", lambda r: c**r * mp.gamma(1 + r / k)),
        (f"gamma({shape!r}, rate={rate!r})", lambda r: mp.rf(shape, r) / mp.mpf(rate) ** r),
        (f"inverse_gamma({shape!r}, {shape * centre!r})", lambda r: mp.mpf(shape * centre) ** r * mp.rf(shape, -r)),
        (f"lognormal({math.log(centre)!r}, sigma={1 / sharpness!r})", lambda r: c**r * mp.exp(r**2 / k**2 / 2)),
        (f"nakagami({shape!r}, {centre**2!r})", lambda r: mp.rf(shape, r / 2) * (c**2 / shape) ** (r / 2)),
    ][rng.integers(5)]
    first, second, third = ((1 - mp.mpf(weight)) / (r + 1) + weight * moment(r) for r in (1, 2, 3))
    prior = {"mixture": [{"weight": 1 - weight, "dist": "uniform(0, 1)"}, {"weight": weight, "dist": part}]}
    mean = second / first
    return spec(prior, "bernoulli(x)", 1), {"mmse": posterior(mean, third / first - mean**2, mp.log(first))}
