"""Complex signals, against NumPy's own complex algebra and SciPy's searches."""

import numpy as np
import pytest
import yaml
from scipy import optimize, stats

import estcli

TONE = """
    prior: {A: complex_flat, f: "flat(-0.5, 0.5)", c: complex_flat, v: "flat(0, inf)"}
    likelihood: {y: "c + A*code*exp(2j*pi*f*range(len(y))) + complex_normal(0, var=v)"}
"""
ARRAY = """
    let: {a: "exp(1j*pi*outer(sin(deg2rad(theta)), range(6)))"}
    prior: {theta: {dist: "uniform(-90, 90)", size: %d, ordered: true}, s: {dist: "%s", size: %s}}
    likelihood: {Y: "%s + complex_normal(0, var=0.2)"}
"""


def noise(seed, *shape):
    return np.random.default_rng(seed).normal(0, 0.5**0.5, (*shape, 2)) @ [1, 1j]


def steering(degrees):
    return np.exp(1j * np.pi * np.outer(np.sin(np.deg2rad(degrees)), np.arange(6)))


def solved(command, text, data, **options):
    return getattr(estcli, command)(yaml.safe_load(text), data=data, **options).to_dict()


def joined(value):
    return np.array(value["re"]) + 1j * np.array(value["im"])


def misfit(y, columns):
    return np.sum(np.abs(y - y @ np.linalg.pinv(columns) @ columns) ** 2)


@pytest.mark.parametrize("is_coded", [False, True])
def test_a_faint_tone_beside_an_offset(is_coded):
    n = np.arange(5000)
    code = np.sign(noise(0, n.size).real) if is_coded else np.ones(n.size)
    y = 3 - 1j + 0.15 * code * np.exp(-2j * np.pi * 0.3217 * n) + noise(1, n.size)

    def left(bins):
        return misfit(y, np.array([code * np.exp(2j * np.pi * (bins / n.size - 0.3217) * n), np.ones(n.size)]))

    best, result = optimize.minimize_scalar(left, (-0.1, 0.1)), solved("ml", TONE, {"y": y, "code": code})
    assert result["estimates"]["f"]["value"] == pytest.approx(best.x / n.size - 0.3217, abs=1e-9)
    assert result["estimates"]["v"]["value"] == pytest.approx(best.fun / n.size, rel=1e-10)
    assert "periodogram" in result["method"]


def test_a_tone_with_a_near_rival_is_searched_for():
    """The higher line lies midway between the FFT's points, where it looks the lower."""
    n = np.arange(2048)
    y = np.exp(2j * np.pi * 400.25 / 2048 * n) + 0.99 * np.exp(-2j * np.pi * 700 / 2048 * n)
    result = solved("ml", TONE, {"y": y, "code": np.ones(n.size)})
    assert result["estimates"]["f"]["value"] * 2048 == pytest.approx(400.25, abs=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_the_highest_peak_of_mere_noise_at_remote_times(seed):
    t, y = 5000.0 + np.arange(1000), noise(seed, 1000).real
    text = """
        prior: {a: "flat(0, inf)", p: "flat(-pi, pi)", f: "flat(0, 0.5)"}
        likelihood: {y: "a*cos(2*pi*f*t + p) + normal(0, var=0.5)"}
    """
    best = np.abs(np.fft.rfft(y, 1 << 18)).argmax() / (1 << 18)
    assert solved("ml", text, {"y": y, "t": t})["estimates"]["f"]["value"] == pytest.approx(best, abs=2e-5)


@pytest.mark.parametrize("is_by_rows", [True, False])
def test_two_directions_with_every_amplitude(is_by_rows):
    y = noise(2, 20, 2) @ steering([5, 17]) + 0.45 * noise(3, 20, 6)
    size, mean = ([20, 2], "s @ a") if is_by_rows else ([2, 20], "transpose(a) @ s")
    result = solved("ml", ARRAY % (2, "complex_flat", size, mean), {"Y": y if is_by_rows else y.T}, level=0.95)
    theta, s = result["estimates"].values()

    def residuals(x):
        return (y - x[2:].view(complex).reshape(20, 2) @ steering(x[:2])).view(float).ravel() / 0.1**0.5

    start = np.append([5, 17], (y @ np.linalg.pinv(steering([5, 17]))).view(float))
    x = optimize.least_squares(residuals, start, xtol=1e-14, ftol=1e-14, gtol=1e-14, jac="3-point").x
    steps = 1e-3 * np.eye(x.size)
    slopes = np.array([residuals(x + step) - residuals(x - step) for step in steps]) / 2e-3
    bends = np.zeros((x.size, x.size))  # only the directions enter other than linearly
    for i, j in np.ndindex(2, x.size):
        corners = [a * b * residuals(x + a * steps[i] + b * steps[j]) for a in (1, -1) for b in (1, -1)]
        bends[i, j] = bends[j, i] = sum(corners) @ residuals(x) / 4e-6
    variances = np.diag(np.linalg.inv(slopes @ slopes.T + bends))
    turned = (lambda m: m) if is_by_rows else np.transpose
    assert theta["value"] == pytest.approx(x[:2], abs=1e-6)
    assert theta["se"] == pytest.approx(variances[:2] ** 0.5, rel=1e-5)
    np.testing.assert_allclose(turned(joined(s["value"])).ravel(), x[2:].view(complex), atol=1e-6)
    np.testing.assert_allclose(turned(s["se"]), variances[2:].reshape(20, 2, 2).sum(-1) ** 0.5, rtol=1e-5)
    for end in theta["interval"][0]:
        profile = optimize.minimize_scalar(lambda other, end=end: misfit(y, steering([end, other])), (16, 17)).fun
        assert (profile - misfit(y, steering(x[:2]))) / 0.1 == pytest.approx(stats.chi2.ppf(0.95, 1), rel=1e-6)


def test_sources_that_merge_have_no_estimate():
    """The second waveform lies along the steering vector's slope, which only two merging sources can fit."""
    y = noise(4, 12, 1) @ steering([10]) + noise(5, 12, 1) @ (steering([10]) * (np.arange(6) - 2.5))
    y += 0.3 * noise(9, 12, 6)
    ends = optimize.minimize(lambda d: misfit(y, steering(d)), [8, 12], method="Nelder-Mead").x
    assert np.ptp(ends) < 0.01
    with pytest.raises(estcli.NoAnswer, match="merge"):
        solved("ml", ARRAY % (2, "complex_flat", [12, 2], "s @ a"), {"Y": y})


def test_the_posterior_of_a_direction_and_its_waveform():
    y = noise(6, 14, 1) @ steering([-30]) + 0.45 * noise(7, 14, 6)
    result = solved("mmse", ARRAY % (1, "complex_normal(0, var=1)", [14, 1], "s @ a"), {"Y": y})
    grid = np.linspace(-45, -15, 3001)
    beams = y @ steering(grid).conj().T
    logs = (np.sum(np.abs(beams) ** 2, 0) / 6.2 - np.sum(np.abs(y) ** 2)) / 0.2 - 14 * np.log(np.pi**6 * 0.2**5 * 6.2)
    weights = np.exp(logs) / np.exp(logs).sum()
    means = beams / 6.2 @ weights
    deviations = beams / 6.2 - means[:, None]
    theta, s = result["estimates"].values()
    assert theta["value"] == pytest.approx([weights @ grid], rel=1e-8)
    assert result["log_evidence"] == pytest.approx(np.log(np.exp(logs).sum() * 0.01 / 180), abs=1e-7)
    np.testing.assert_allclose(joined(s["value"])[:, 0], means, atol=1e-7)
    parts = np.vstack([grid - weights @ grid, np.stack([deviations.real, deviations.imag], 1).reshape(28, -1)])
    covariance = parts * weights @ parts.T + np.diag([0] + [0.1 / 6.2] * 28)
    np.testing.assert_allclose(result["covariance"]["matrix"], covariance, atol=1e-7)


def test_real_amplitudes_have_profile_intervals():
    t = np.linspace(0, 3, 8)
    y = np.outer(np.arange(1, 26), np.exp(-0.7 * t)) + noise(9, 25, 8).real
    text = """
        prior: {k: "flat(0, inf)", a: {dist: flat, size: 25}}
        likelihood: {Y: "outer(a, exp(-k*t)) + normal(0, var=0.5)"}
    """

    def least(last):
        def left(k):
            curve = np.exp(-k * t)[None]
            return misfit(y[:-1], curve) + (
                misfit(y[-1], curve) if last is None else np.sum((y[-1] - last * curve) ** 2)
            )

        return optimize.minimize_scalar(left, (0.6, 0.7)).fun

    ends = solved("ml", text, {"Y": y, "t": t}, level=0.95)["estimates"]["a"]["interval"][-1]
    assert [(least(end) - least(None)) / 0.5 for end in ends] == pytest.approx([stats.chi2.ppf(0.95, 1)] * 2, rel=1e-6)


def test_a_matched_filter_is_told_in_complex_terms(run):
    text = """
        let: {s: "exp(1j*range(3))"}
        prior: {H: {pmf: {0: 0.5, 1: 0.5}}}
        likelihood: {y: "H*s + complex_normal(0, var=2)"}
        observation: {y: [1, 1j, -1+1j]}
    """
    rule = run("lrt", text)["plain_rule"]
    assert rule["statistic"] == "real(sum(conj(s)*y))"
    assert rule["observed"] == pytest.approx(np.vdot(np.exp(1j * np.arange(3)), [1, 1j, -1 + 1j]).real)
    assert rule["region"][0][0] == pytest.approx(1.5)


def test_residuals_name_each_part(run, tmp_path):
    text = "{prior: {h: complex_flat}, likelihood: {y: 'complex_normal(h, var=2)'}, observation: {y: [1+2j, 3]}}"
    run("ml", text, "--residuals", tmp_path / "r.csv")
    rows = np.genfromtxt(tmp_path / "r.csv", delimiter=",", names=True, dtype=None)
    assert list(zip(rows["row"], rows["part"], strict=True)) == [(1, "re"), (1, "im"), (2, "re"), (2, "im")]
    assert rows["residual"] == pytest.approx([-1, 1, 1, -1])


def test_random_waveforms_give_the_stochastic_likelihood():
    y = noise(2, 20, 2) @ steering([5, 17]) + 0.45 * noise(3, 20, 6)
    spec = yaml.safe_load(ARRAY % (2, "complex_normal(0, var=1)", [20, 2], "s @ a"))
    spec["latent"] = {"s": spec["prior"].pop("s")}

    def minus_log(degrees):
        cov = steering(degrees).T @ steering(degrees).conj() + 0.2 * np.eye(6)
        return 20 * np.linalg.slogdet(np.pi * cov)[1] + np.vdot(y.T, np.linalg.solve(cov, y.T)).real

    best, result = optimize.minimize(minus_log, [5, 17]), estcli.ml(spec, data={"Y": y}).to_dict()
    assert result["estimates"]["theta"]["value"] == pytest.approx(best.x, abs=1e-4)
    assert result["log_likelihood"] == pytest.approx(-best.fun, abs=1e-7)


def test_a_derived_quantity_that_varies_only_by_rounding():
    text = """
        prior: {p: "uniform(0, 3)", a: "exponential(mean=1)"}
        likelihood: {y: "a*exp(1j*p) + complex_normal(0, var=0.5)"}
        derived: {one: "cos(p)^2 + sin(p)^2"}
    """
    assert solved("mmse", text, {"y": noise(0, 3) + 1j})["estimates"]["one"]["value"] == pytest.approx(1, abs=1e-14)
