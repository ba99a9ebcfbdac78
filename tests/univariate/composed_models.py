"""Models composed at random from a prior, a link and a likelihood. Their answers come from brute force on scipy.stats.

The reference works in a standard unknown z, and the spec in x = shift + unit * z, so each model also tests that
shifting and rescaling move the answer accordingly.
"""

import numpy as np
from exact_models import EPSILON, Near, log_uniform, spec
from scipy import special, stats


def _prior(rng, shift, unit):
    """Its text in x, its law in z, and where that has corners."""
    a, b = round(rng.uniform(1.2, 6), 2), round(rng.uniform(1.2, 6), 2)
    at = f"{shift!r}, {unit!r}"
    choices = [
        (f"normal(mean={shift!r}, sd={unit!r})", stats.norm, (), []),
        (f"laplace({at})", stats.laplace, (), [0]),
        (f"logistic({at})", stats.logistic, (), []),
        (f"gumbel({at})", stats.gumbel_r, (), []),
        (f"student_t({a + 9}, {at})", stats.t, (a + 9,), []),
        (f"uniform({shift!r}, {shift + 4 * unit!r})", stats.uniform, (0, 4), []),
        (f"{shift!r} + {unit!r}*gamma({a}, rate=1)", stats.gamma, (a,), []),
        (f"{shift!r} + {unit!r}*beta({a}, {b})", stats.beta, (a, b), []),
        (f"{shift!r} + {unit!r}*weibull({a}, 1)", stats.weibull_min, (a,), []),
        (f"{shift!r} + {unit!r}*lognormal(0, sigma=0.5)", stats.lognorm, (0.5,), []),
        (f"{shift!r} + {unit!r}*triangular(0, 1, 4)", stats.triang, (0.25, 0, 4), [1]),
        ({"dist": f"cauchy({at})", "support": [shift - 2 * unit, shift + 8 * unit]}, _TruncatedCauchy, (), []),
    ]
    text, law, shapes, corners = choices[rng.integers(len(choices))]
    return text, law, shapes, corners


class _TruncatedCauchy:
    low, high = stats.cauchy.cdf([-2, 8])

    @classmethod
    def logpdf(cls, z):
        return np.where((z >= -2) & (z <= 8), stats.cauchy.logpdf(z) - np.log(cls.high - cls.low), -np.inf)

    @classmethod
    def ppf(cls, p):
        return np.clip(stats.cauchy.ppf(cls.low + p * (cls.high - cls.low)), -2, 8)

    @classmethod
    def isf(cls, p):
        return cls.ppf(1 - p)


def _link(rng):
    """A formula of z and of the times t, the same in NumPy, and its corners in z."""
    c, w = round(rng.uniform(0.1, 1.5), 2), round(log_uniform(rng, 1, 20), 2)
    choices = [
        ("z", lambda z, t: z + 0 * t, []),
        ("z*t", lambda z, t: z * t, []),
        (f"(z - {c})^2", lambda z, t: (z - c) ** 2 + 0 * t, []),
        ("z^3 - z*t", lambda z, t: z**3 - z * t, []),
        (f"2*sin({w}*z*t)", lambda z, t: 2 * np.sin(w * z * t), np.linspace(-60, 60, 400 * int(w))),
        (f"abs(z - {c})*t", lambda z, t: np.abs(z - c) * t, [c]),
        (f"min(z, {c}) + z*t/4", lambda z, t: np.minimum(z, c) + z * t / 4, [c]),
        (f"z + (t if z > {c} else 0)", lambda z, t: z + t * (z > c), [c]),
        (f"3*tanh({w}*(z - {c})) + z/4", lambda z, t: 3 * np.tanh(w * (z - c)) + z / 4 + 0 * t, []),
        ("3*exp(-(z - t)^2)", lambda z, t: 3 * np.exp(-((z - t) ** 2)), []),
    ]
    return choices[rng.integers(len(choices))]


def _likelihood(rng):
    """Its text in the link m, a sampler, and its log density."""
    s = round(log_uniform(rng, 0.05, 2), 3)

    def noise(text, law, *shapes):
        return text, lambda m: m + s * law.ppf(rng.random(m.shape), *shapes), lambda y, m: law.logpdf(y, *shapes, m, s)

    def outliers(y, m):
        return np.logaddexp(np.log(0.8) + stats.norm.logpdf(y, m, s), np.log(0.2) + stats.norm.logpdf(y, 0, 5))

    mixture = [{"weight": 0.8, "dist": f"normal(mean=m, sd={s})"}, {"weight": 0.2, "dist": "normal(mean=0, sd=5)"}]
    choices = [
        noise(f"normal(mean=m, sd={s})", stats.norm),
        noise(f"m + cauchy(0, {s})", stats.cauchy),
        noise(f"student_t(3, m, {s})", stats.t, 3),
        noise(f"logistic(m, {s})", stats.logistic),
        noise(f"laplace(m, {s})", stats.laplace),
        ({"mixture": mixture}, lambda m: m + s * rng.normal(size=m.shape), outliers),
        ("poisson(1 + m^2)", lambda m: rng.poisson(1 + m**2), lambda y, m: stats.poisson.logpmf(y, 1 + m**2)),
        (
            "binomial(n=20, logit=m)",
            lambda m: rng.binomial(20, special.expit(m)),
            lambda y, m: stats.binom.logpmf(y, 20, 0.5) + 20 * np.log(2) + y * m - 20 * np.logaddexp(0, m),
        ),
        (
            "gamma(shape=3, scale=1 + m^2)",
            lambda m: rng.gamma(3, 1 + m**2),
            lambda y, m: stats.gamma.logpdf(y, 3, scale=1 + m**2),
        ),
    ]
    return choices[rng.integers(len(choices))]


def _moments(log_f, edges, order):
    nodes, weights = special.roots_legendre(order)
    half = np.diff(edges)[:, None] / 2
    z, weights = (edges[:-1, None] + half * (1 + nodes)).ravel(), (half * weights).ravel()
    value = log_f(z)
    weights = weights * np.exp(value - value.max())
    mean = weights @ z / weights.sum()
    sd = np.sqrt(weights @ (z - mean) ** 2 / weights.sum())
    return np.array([value.max() + np.log(weights.sum()), mean, sd]), z, value, weights / weights.sum()


def composed(rng):
    # Powers of two keep z exact in x, so that the reference has the spec's own corners and ends.
    unit = 2.0 ** int(rng.integers(-40, 41))
    shift = unit * float(rng.choice([0, 0, 3, -1024]))
    prior, law, shapes, prior_corners = _prior(rng, shift, unit)
    formula, link, link_corners = _link(rng)
    likelihood, draw, log_density = _likelihood(rng)
    t = np.round(rng.uniform(0.2, 3, rng.integers(1, 7)), 2)
    y = np.round(draw(link(law.ppf(rng.random(), *shapes), t)), 4)

    def log_f(z):
        return np.nan_to_num(law.logpdf(z, *shapes) + log_density(y, link(z[:, None], t)).sum(1), nan=-np.inf)

    tails = 0.5 ** np.arange(1, 110, 0.5)
    edges = np.concatenate([law.ppf(tails, *shapes), law.isf(tails, *shapes), prior_corners, link_corners])
    edges = edges[np.isfinite(edges)]
    edges = np.unique(np.clip(np.append(edges, np.linspace(-20, 20, 401)), edges.min(), edges.max()))
    edges = _refined(log_f, edges)
    (rough, *_), (exact, z, value, weights) = (_moments(log_f, edges, order) for order in (5, 8))
    (log_total, mean, sd), slack = exact, 10 * np.abs(exact - rough) + 1e-10 * np.array([10, exact[2], 100 * exact[2]])
    rounding = 8 * EPSILON * abs(shift)

    def is_highest(fields):
        """No node of the reference is higher than the estimate, or than a point within its error."""
        reach = (fields["error"] + rounding) / unit + 1e-15
        return log_f((fields["value"] - shift) / unit + reach * np.array([-1, 0, 1])).max() >= value.max() - 1e-9

    def halves_the_mass(fields):
        below = z < (fields["median"] - shift) / unit
        return abs(weights[below].sum() - 0.5) <= weights[max(below.sum() - 1, 0) :][:2].sum() + 1e-9

    model = spec(prior, likelihood, y.tolist())
    model["let"] = {"t": t.tolist(), "z": f"(x - {shift!r})/{unit!r}", "m": formula}
    wanted = {
        "map": {"value": is_highest},
        "mmse": {
            "value": Near(shift + unit * mean, unit * slack[1] + rounding, 1e-9 * unit * sd + 100 * rounding),
            "sd": Near(unit * sd, unit * slack[2]),
            "log_evidence": Near(log_total, slack[0]),
            "median": halves_the_mass,
        },
    }
    if law is stats.uniform:  # under a flat prior, MAP is ML
        wanted["ml"] = wanted["map"]
    return model, wanted


def _refined(log_f, edges):
    """Bisect each panel that matters until a coarse rule and a finer one agree on it."""
    rules = [special.roots_legendre(order) for order in (3, 6)]
    low, high, found, top, total = edges[:-1], edges[1:], [edges], -np.inf, 0.0
    for depth in range(24):
        half = (high - low)[:, None] / 2
        nodes = np.concatenate([rules[0][0], rules[1][0], [-1 + 1e-9, 1 - 1e-9]])
        value = log_f((low[:, None] + half * (1 + nodes)).ravel()).reshape(len(low), -1)
        total, top = total * np.exp(min(top - value.max(), 0)), max(top, value.max())
        density = np.exp(value - top) * half
        coarse, fine = density[:, :3] @ rules[0][1], density[:, 3:9] @ rules[1][1]
        total = max(total, fine.sum())
        is_open = (np.abs(coarse - fine) > 1e-10 * total) | (
            (depth < 3) & (np.abs(low) < 20) & (value.max(1) > top - 200)
        )
        # A kink between an edge and the first node shows only in how far the edge is off the nodes' polynomial.
        through = np.polynomial.legendre.legvander(nodes[9:], 8) @ np.linalg.inv(
            np.polynomial.legendre.legvander(nodes[:9], 8)
        )
        is_open |= np.abs(density[:, :9] @ through.T - density[:, 9:]).max(1) > 1e-9 * total
        if not is_open.any():
            break
        middle = (low + high)[is_open] / 2
        low, high = np.append(low[is_open], middle), np.append(middle, high[is_open])
        found.append(middle)
    return np.unique(np.concatenate(found))


def lattice(rng):
    """An integer unknown on a long or endless range, whose mass lies within the first 300,000 values."""
    level, p = log_uniform(rng, 3, 2e4), round(rng.uniform(0.1, 0.9), 3)
    n = np.arange(1, 300_001 if level > 500 else 20_001, dtype=float)
    priors = [
        ("flat_integer(1, inf)", lambda: 0 * n),
        ("discrete_uniform(1, 1000000000000)", lambda: 0 * n - np.log(1e12)),
        (f"geometric({1 / level!r})", lambda: stats.geom.logpmf(n, 1 / level)),
        (f"1 + poisson({level!r})", lambda: stats.poisson.logpmf(n - 1, level)),
    ]
    truth, count = int(level) + 1, int(rng.integers(2, 4))
    likelihoods = [
        (f"binomial(n=x, p={p})", rng.binomial(truth, p, count), lambda y: stats.binom.logpmf(y, n, p)),
        (f"poisson({p}*x)", rng.poisson(p * truth, count), lambda y: stats.poisson.logpmf(y, p * n)),
        ("laplace(x, 7)", rng.laplace(truth, 7, count + 1).round(2), lambda y: stats.laplace.logpdf(y, n, 7)),
        (
            "normal(mean=x + 20*(x % 3), sd=30)",
            rng.normal(truth, 30, count).round(2),
            lambda y: stats.norm.logpdf(y, n + 20 * (n % 3), 30),
        ),
        (
            "normal(mean=sqrt(x), sd=2)",
            rng.normal(np.sqrt(truth), 2, count).round(2),
            lambda y: stats.norm.logpdf(y, np.sqrt(n), 2),
        ),
    ]
    prior, log_prior = priors[rng.integers(len(priors))]
    likelihood, y, log_density = likelihoods[rng.integers(len(likelihoods))]
    value = log_prior() + sum(map(log_density, y))
    weights = special.softmax(value)
    mean = weights @ n
    sd = np.sqrt(weights @ (n - mean) ** 2)

    def lists_the_best(fields):
        ties = [tie["x"] for tie in fields.get("ties") or [{"x": fields["value"]}]]
        return set(n[value >= value.max() - 1e-14]) <= set(ties) <= set(n[value >= value.max() - 1e-9])

    wanted = {"value": Near(mean, 1e-9 * sd), "sd": Near(sd, 1e-8 * sd)}
    wanted["median"] = lambda fields: fields["median"] in n[np.searchsorted(weights.cumsum(), [0.5 - 1e-9, 0.5 + 1e-9])]
    if not prior.startswith("flat"):
        wanted["log_evidence"] = Near(special.logsumexp(value), 1e-8)
    return spec(prior, likelihood, y.tolist()), {"map": {"value": lists_the_best}, "mmse": wanted}
