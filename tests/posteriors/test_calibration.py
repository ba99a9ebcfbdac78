"""Over draws from the prior and the model, intervals and errors cover as often as they claim."""

import numpy as np
from scipy import stats


def assert_covers(hits, level):
    """A two-sided binomial test, which a calibrated method fails for one seed in a thousand."""
    assert stats.binomtest(int(np.sum(hits)), np.size(hits), level).pvalue > 1e-3


def test_cubature_intervals_cover_the_truth(run):
    rng, hits, scores = np.random.default_rng(5), [], []
    for _ in range(30):
        truth = {"k": rng.gamma(8, 0.25), "scale": rng.lognormal(1, 0.5)}
        result = run("mmse", f"""
            prior: {{k: "gamma(8, rate=4)", scale: "lognormal(1, sigma=0.5)"}}
            likelihood: {{y: "weibull(k, scale)"}}
            observation: {{y: {(truth["scale"] * rng.weibull(truth["k"], 6)).tolist()}}}
            level: 0.7
        """)  # fmt: skip
        for name, found in result["estimates"].items():
            hits.append(found["interval"][0] <= truth[name] <= found["interval"][1])
            scores.append((truth[name] - found["value"]) / found["sd"])
    assert_covers(hits, 0.7)
    assert abs(np.mean(scores)) < 0.4 and 0.7 < np.std(scores) < 1.3


def test_sampled_errors_and_intervals_cover(run):
    rng, hits, errors = np.random.default_rng(6), [], []
    for seed in range(16):
        truth = rng.gamma(2, size=8)
        counts = rng.poisson(truth)
        found = run("mmse", f"""
            prior: {{rate: {{dist: "gamma(2, rate=1)", size: 8}}}}
            likelihood: {{k: poisson((eye(8) + 1e-12) @ rate)}}  # tied by a hair, so that they must be sampled
            observation: {{k: {counts.tolist()}}}
            level: 0.8
        """, "--seed", seed)["estimates"]["rate"]  # fmt: skip
        low, high = np.transpose(found["interval"])
        hits.append((low <= truth) & (truth <= high))
        errors.append(np.abs(found["value"] - (2 + counts) / 2) / found["error"])
    assert_covers(hits, 0.8)
    assert_covers(np.array(errors) <= 1 / 3, 0.69)  # one standard error
    assert np.mean(np.array(errors) <= 1) >= 0.98
