"""Problems that are solved together because they differ only in their numbers: groups of a table, and specs."""

import json

import numpy as np
import pytest
import yaml
from scipy import optimize, stats

import estcli
from estcli.batch.answer_key import passes_among
from estcli.batch.templates import Template, alike

GROUPS = 24
WEIBULL = """
prior: {k: "flat(0, inf)", s: "flat(0, inf)"}
likelihood: {t: "weibull(k, s)"}
observation: {t: {values: t, right_censored: running}}
"""


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def lot(rng):
    """Groups of many sizes."""
    return np.arange(GROUPS).repeat(rng.integers(8, 31, GROUPS))


def is_stacked(answer):
    return "together" in answer.method


def test_censored_lives_on_many_scales(rng, lot):
    t = 10.0 ** (lot % 7 - 3) * rng.weibull(1 + lot % 3, lot.size)
    running = np.arange(lot.size) % 5 == 0
    fits = estcli.ml(yaml.safe_load(WEIBULL), data={"lot": lot, "t": t, "running": running}, by="lot")
    assert sum(map(is_stacked, fits)) > GROUPS / 2
    for i, fit in enumerate(fits):
        own, failed = t[lot == i], t[(lot == i) & ~running]

        def score(k, own=own, failed=failed):
            return 1 / k + np.log(failed).mean() - np.average(np.log(own), weights=own**k)

        k = optimize.brentq(score, 0.1, 20, xtol=1e-15)
        s = ((own**k).sum() / failed.size) ** (1 / k)
        log_likelihood = stats.weibull_min.logpdf(failed, k, scale=s).sum() - ((t[(lot == i) & running] / s) ** k).sum()
        for estimate, value in zip(fit.estimates.values(), (k, s), strict=True):
            assert abs(estimate.value - value) <= estimate.error + 1e-14 * value < 1e-10 * value
        assert fit.log_likelihood == pytest.approx(log_likelihood, abs=1e-10)


def test_a_line_for_each_group_has_its_standard_errors(rng, lot):
    x = rng.uniform(0, 10, lot.size)
    y = lot + 0.5 * x + rng.normal(size=lot.size)
    spec = {"prior": dict.fromkeys("abs", "flat"), "likelihood": {"y": "normal(a + b*x, sd=s)"}}
    fits = estcli.ml(spec, data={"lot": lot, "x": x, "y": y}, by="lot")
    assert any(map(is_stacked, fits))
    for i, fit in enumerate(fits):
        line, n = stats.linregress(x[lot == i], y[lot == i]), (lot == i).sum()
        slope = fit.estimates["b"]
        assert (slope.value, slope.se) == pytest.approx((line.slope, line.stderr * np.sqrt(1 - 2 / n)), rel=1e-8)


def test_a_group_with_no_maximum_says_so_among_the_others(rng, lot):
    t = np.where(lot == 3, 5.0, rng.weibull(2, lot.size))
    fits = estcli.ml(yaml.safe_load(WEIBULL), data={"lot": lot, "t": t, "running": lot == 5}, by="lot")
    assert [i for i, fit in enumerate(fits) if isinstance(fit, estcli.Failure)] == [3, 5]
    assert is_stacked(fits[0])


def test_rival_peaks_send_every_group_to_its_own_search(rng):
    lot = np.arange(17).repeat(5)
    y = np.tile([0, 0.1, 0.2, 30, 30.1], 17) + 0.01 * rng.normal(size=lot.size)
    spec = {"prior": {"m": "flat", "u": "normal(0, sd=1)"}, "likelihood": {"y": "cauchy(m + u, 0.1)"}}
    fits = estcli.map(spec, data={"lot": lot, "y": y}, by="lot")
    assert not any(map(is_stacked, fits))
    assert [fit.estimates["m"].value for fit in fits] == pytest.approx([0.1] * 17, abs=0.05)


def test_a_narrow_line_in_one_group_is_not_missed(rng):
    lot, x = np.arange(17).repeat(40), np.tile(np.linspace(0, 10, 40), 17)
    y = 3 / (1 + (x - 5) ** 2 / 4) + (lot == 9) * 14 * np.exp(-((x - 8.2) ** 2) / 0.02) + rng.normal(0, 0.05, x.size)
    spec = {
        "prior": {"height": "flat(0, inf)", "centre": "uniform(0, 10)", "width": "flat(0, inf)"},
        "likelihood": {"y": "normal(height/(1 + ((x - centre)/width)^2), sd=0.05)"},
    }
    fits = estcli.ml(spec, data={"lot": lot, "x": x, "y": y}, by="lot")
    assert not any(map(is_stacked, fits))
    assert [fits[i].estimates["centre"].value for i in (8, 9)] == pytest.approx([5, 8.2], abs=0.1)


def test_the_workers_change_no_digit(cli, write_spec, rng):
    rows = "\n".join(f"{i // 6},{t},0" for i, t in enumerate(rng.weibull(2, 6 * 140)))
    write_spec(f"lot,t,running\n{rows}", "t.csv")
    spec = write_spec(f"data: t.csv{WEIBULL}")
    here, spread = (cli("ml", spec, "--by", "lot", "--format", "json", "-j", jobs).stdout for jobs in (1, 2))
    assert here == spread and here.count("together") > 100


def test_a_folder_of_fits_is_checked_together(cli, write_spec, rng, tmp_path):
    for i in range(40):
        y = rng.normal(i, 1, 6).round(3)
        expect = f"expect: {{ml: {{m: {y.mean() + (i == 7)}, s: {y.std()}}}}}"
        text = f"prior: {{m: flat, s: flat}}\nlikelihood: {{y: 'normal(m, sd=s)'}}\nobservation: {{y: {y.tolist()}}}"
        write_spec(f"{text}\n{expect}", f"key/{i:02}.yaml")
    lines = cli("check", tmp_path / "key", "--format", "json").stdout.splitlines()
    assert [json.loads(line)["status"] for line in lines] == ["ok"] * 7 + ["failed"] + ["ok"] * 32


COIN = """title: Variant {i}
let: {{a: {a}}}
prior:
  p: beta(a, 2)
likelihood:
  k: binomial({n}, p)
observation:
  k: {k}
expect:
  mmse:
    p: (k + a)/({n} + a + 2)
"""


def coins(write_spec, **last):
    rows = [{"a": 2.25 + i, "n": 10 + i, "k": 2 + i} for i in range(6)]
    rows[-1] |= last
    return [str(write_spec(COIN.format(i=i, **row), f"{i}.yaml")) for i, row in enumerate(rows)]


def test_variants_share_a_template_and_keep_their_titles(write_spec, tmp_path):
    paths = coins(write_spec)
    texts = [path.read_text() for path in sorted(tmp_path.iterdir())]
    assert list(alike(dict(enumerate(texts)))) == [list(range(6))] and Template(paths[0], texts).count == 6
    assert [(x["spec"], x["title"], x["status"]) for x in passes_among(paths)] == [
        (path, f"Variant {i}", "ok") for i, path in enumerate(paths)
    ]


@pytest.mark.parametrize("mistake", [{"k": 2.5}, {"n": 12.5}, {"a": 0}, {"a": -0.5}, {"k": 16}, {"a": "1e999"}])
def test_a_variant_that_is_wrong_never_passes_with_the_others(write_spec, mistake):
    assert [verdict is not None for verdict in passes_among(coins(write_spec, **mistake))] == [True] * 5 + [False]


def test_a_density_that_does_not_total_one_never_passes_with_the_others(write_spec):
    text = "prior:\n  x: {{pdf: {}*x^{}, support: [0, 1]}}\nlikelihood:\n  y: bernoulli(x)\nobservation:\n  y: 1\n"
    specs = [
        text.format(k + 1 + (k == 5), k) + f"expect: {{mmse: {{x: {(k + 2) / (k + 3)}}}}}" for k in (3, 3, 3, 3, 5)
    ]
    verdicts = passes_among([str(write_spec(spec, f"{i}.yaml")) for i, spec in enumerate(specs)])
    assert [verdict is not None for verdict in verdicts] == [True] * 4 + [False]
