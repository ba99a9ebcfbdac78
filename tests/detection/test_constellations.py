"""PAM, PSK and QAM: symbol and bit error rates against sums of normal tails, and the symbols in other commands."""

import math

import numpy as np
import pytest
from scipy import integrate, special, stats

DIVERSITY = '{dist: "complex_normal(0, var=1)", size: 3}'


def spec(symbols, var, gain=None, more=""):
    noise = f"normal(0, var={var})" if "pam" in symbols else f"complex_normal(0, var={var})"
    laws = f'h: {gain}, y: "h*x + {noise}"' if gain else f'y: "x + {noise}"'
    return f"prior: {{x: {symbols}}}\nlikelihood: {{{laws}}}\n{more}"


def pam_rates(m, snr):
    """Cho and Yoon's sum (2002) for the bits. `snr` is the mean power over the noise's variance."""
    tails = special.ndtr(-np.arange(1, 2 * m, 2) * math.sqrt(3 * snr / (m * m - 1)))
    bits, wrong = int(math.log2(m)), 0.0
    for k in range(bits):
        i = np.arange(m - m // 2 ** (k + 1))
        wrong += 2 / m * np.sum((-1) ** (i * 2**k // m) * (2**k - np.floor(i * 2**k / m + 0.5)) * tails[i])
    return np.array([2 * (1 - 1 / m) * tails[0], wrong / bits])


def qam_rates(m, snr):
    either, bits = pam_rates(math.isqrt(m), snr)
    return np.array([either * (2 - either), bits])


def psk_rates(m, snr):
    """From Pawula's probability that the phase is off by more than each boundary's angle, to one side."""

    def beyond(angle):
        def integrand(t):
            return math.exp(-snr * math.sin(angle) ** 2 / math.sin(t) ** 2) / (2 * math.pi)

        return integrate.quad(integrand, 0, math.pi - angle, epsabs=0, epsrel=1e-11, full_output=True)[0]

    tails = np.array([beyond(k * math.pi / m) for k in range(1, m, 2)])
    chances = np.concatenate([[0], -np.diff(tails), [2 * tails[-1]], -np.diff(tails)[::-1]])
    codes = np.arange(m) ^ (np.arange(m) >> 1)
    flips = [np.bitwise_count(codes ^ np.roll(codes, step)).mean() for step in range(m)]
    return np.array([2 * tails[0], chances @ flips / math.log2(m)])


RATES = {"pam": pam_rates, "qam": qam_rates, "psk": psk_rates}


def faded(kind, m, snr, power):
    logs = np.arange(-32, 4.5, 0.125)  # of the gain's power, in which the trapezoid rule converges geometrically
    return sum(RATES[kind](m, snr * g) * power.pdf(g) * g / 8 for g in np.exp(logs))


def assert_rates(result, exact, accuracy=1e-7):
    for field, rate in zip(("p_error", "bit_error_rate"), exact, strict=True):
        assert abs(result[field] - rate) <= result["error"][field] + 1e-11 * rate < accuracy * rate


@pytest.mark.parametrize(
    ("kind", "m", "snr"),
    [("pam", 2, 9), ("pam", 8, 3), ("pam", 1024, 1e7), ("psk", 2, 5), ("psk", 4, 100), ("psk", 16, 0.5)]
    + [("psk", 512, 1e5), ("qam", 4, 2), ("qam", 64, 0.1), ("qam", 64, 2e4), ("qam", 4096, 1e4)],
)
def test_rates_in_white_noise(run, kind, m, snr):
    assert_rates(run("lrt", spec(f"{kind}({m})", 1 / snr)), RATES[kind](m, snr))


@pytest.mark.parametrize(
    ("kind", "m", "gain", "power"),
    [
        ("qam", 16, '"complex_normal(0, var=1)"', stats.expon()),
        ("qam", 64, '"complex_normal(1j, var=0.2)"', stats.ncx2(2, 10, scale=0.1)),
        ("psk", 8, DIVERSITY, stats.gamma(3)),
        ("pam", 4, '"weibull(3, 1)"', stats.weibull_min(1.5)),
        ("qam", 16, '{dist: "nakagami(2, 1)", size: 4}', stats.gamma(8, scale=0.5)),
    ],
)
def test_rates_in_fading(run, kind, m, gain, power):
    assert_rates(run("lrt", spec(f"{kind}({m})", 1 / 50, gain)), faded(kind, m, 50, power), 1e-5)


@pytest.mark.parametrize(
    ("laws", "snr"),
    [
        ('{g: "h + complex_normal(0, var=0.1)", y: "h*x + complex_normal(0, var=0.01)"}', 1 / 0.111),
        ('{y: "h*[1, x] + complex_normal(0, var=0.1)"}', 1 / 0.21),
    ],
    ids=["an estimated channel", "differential keying"],
)
def test_a_latent_gain_is_known_through_a_noisy_copy(run, laws, snr):
    text = f'prior: {{x: psk(4)}}\nlatent: {{h: "complex_normal(0, var=1)"}}\nlikelihood: {laws}'
    assert_rates(run("lrt", text), faded("qam", 4, snr, stats.expon()))


def test_latent_interference_adds_to_the_noise(run):
    text = spec("qam(16)", 0.01, more='latent: {u: "complex_normal(0, var=0.03)"}').replace("x + ", "x + u + ")
    assert_rates(run("lrt", text), qam_rates(16, 25))


def test_a_gain_may_have_a_latent_mean_power(run):
    text = spec("qam(4)", 0.02, '"complex_normal(0, var=1/s)"', 'latent: {s: "gamma(6, rate=1)"}')
    assert_rates(run("lrt", text), faded("qam", 4, 50, stats.lomax(6)), 1e-5)


def test_the_stronger_of_two_antennas_is_chosen(run):
    text = spec("qam(4)", 0.01, '{dist: "rayleigh(sqrt(0.5))", size: 2}').replace("h*x", "max(h)*x")
    assert_rates(run("lrt", text), 2 * faded("qam", 4, 100, stats.expon()) - faded("qam", 4, 50, stats.expon()), 1e-5)


def test_listed_hypotheses_fade_too(run):
    listed = ", ".join(f"s{k}: {{given: {{x: 1j^{k}}}, probability: 0.25}}" for k in range(4))
    result = run("lrt", spec("complex_flat", 0.1, '"complex_normal(0, var=1)"', f"hypotheses: {{{listed}}}"))
    assert result["p_error"] == pytest.approx(faded("qam", 4, 10, stats.expon())[0], rel=1e-8)


def test_sampled_rates_have_errors_of_their_own_size(run):
    """Two symbols through one gain span four dimensions. Each bit is as in QPSK alone."""
    result = run("lrt", spec("{dist: psk(4), size: 2}", 0.2, '"complex_normal(0, var=1)"'), "--tolerance", 0.02)
    exact = faded("qam", 4, 5, stats.expon())[1]
    assert abs(result["bit_error_rate"] - exact) < result["error"]["bit_error_rate"] < 0.07 * exact


def test_a_turned_and_scaled_constellation_keeps_its_bits(run):
    assert_rates(run("lrt", spec("1 + 3*exp(0.3j)*qam(16)", 1)), qam_rates(16, 9))
    assert_rates(run("lrt", spec("1 - 3*pam(4)", 1)), pam_rates(4, 9))


def test_a_list_of_symbols_carries_all_their_bits(run):
    wrong, bits = pam_rates(4, 10)
    assert_rates(run("lrt", spec("{dist: pam(4), size: 2}", 0.1)), [wrong * (2 - wrong), bits])


@pytest.mark.parametrize(
    ("symbols", "y", "number"), [("psk(8)", "1", 0), ("psk(8)", "1j", 3), ("qam(16)", "-1+1j", 0), ("pam(4)", "2", 2)]
)
def test_symbols_are_numbered_by_their_bits(run, symbols, y, number):
    assert run("lrt", spec(symbols, 0.1, more=f"observation: {{y: {y}}}"))["decision"] == str(number)


def test_a_symbol_is_estimated_as_a_complex_value(run):
    text, points = spec("psk(8)", 0.5, more="observation: {y: 0.9+0.6j}"), np.exp(2j * np.pi * np.arange(8) / 8)
    soft = special.softmax(-2 * abs(0.9 + 0.6j - points) ** 2) @ points
    for command, exact in (("map", points[1]), ("ml", points[1]), ("mmse", soft), ("lmmse", (0.9 + 0.6j) / 1.5)):
        value = run(command, text)["estimates"]["x"]["value"]
        assert complex(value["re"], value["im"]) == pytest.approx(exact)


@pytest.mark.parametrize("symbols", ["qam(8)", "psk(6)", "pam(8192)", '"psk([2, 4])"', "0*qam(4)"])
def test_an_impossible_constellation_is_refused(run, symbols):
    result = run("lrt", spec(symbols, 1))
    assert result["status"] == "invalid" and result["line"] == 1


def test_a_curve_is_swept_and_searched(run, cli, write_spec):
    text = spec("qam(16)", "1/snr", more="let: {snr: 1}")
    found = run("lrt", text, "--find", "snr=1:1000", "--until", "bit_error_rate=1e-6")["set"]["snr"]
    assert qam_rates(16, found)[1] == pytest.approx(1e-6, rel=1e-4)
    assert f"{qam_rates(16, 10)[1]:.6g}" in cli("lrt", write_spec(text), "--sweep", "snr=10,100", "--plot").stdout
