"""The pictures of sequences."""

import numpy as np
import pytest
from chain_references import JointNormal
from numpy.testing import assert_allclose

from estcli.model.build import build_problem
from estcli.options import Options
from estcli.solvers.pictures import pictures
from estcli.spec.reader import read_spec

Y = [1.0, np.nan, 2.5, 4.0, np.nan]
TRACK = """
    data: {file: y.csv, missing: unobserved}
    prior:
      x[0]: multivariate_normal([0, 0], eye(2))
      x[k]: multivariate_normal([[1, 1], [0, 1]] @ x[k-1], eye(2))
    likelihood:
      y: normal(x[:, 0], sd=1)
"""


@pytest.fixture
def drawn(run, write_spec):
    def drawn(command, text):
        outcome = run(command, text)
        with np.errstate(all="ignore"):
            return pictures(build_problem(read_spec(str(write_spec(text)))), command, outcome, Options())

    return drawn


@pytest.mark.parametrize("command", ["mmse", "lmmse", "solve"])
def test_a_track_has_its_band_and_the_readings_in_its_units(drawn, tmp_path, command):
    (tmp_path / "y.csv").write_text("t,y\n0,1\n1,\n2,2.5\n3,4\n4,\n")
    position, speed = drawn(command, TRACK)
    mean, sd = JointNormal(Y, F=[[1, 1], [0, 1]], Q=np.eye(2), H=[1, 0], R=1, m=[0, 0], P=np.eye(2)).smoothed()
    line, band, readings = position.series
    assert_allclose([line.y, *band.y], mean[:, 0] + np.outer([0, -1.959964, 1.959964], sd[:, 0]), atol=1e-5)
    assert_allclose(readings.y, Y)
    assert [series.kind for series in speed.series] == ["line", "band"]


def test_a_finite_chain_has_its_probabilities(drawn):
    text = "prior:\n  s[k]: bernoulli(0.5)\nlikelihood:\n  y: bernoulli(0.2 + 0.6*s)\nobservation: {y: [1, 0, 1]}"
    (series,) = drawn("mmse", text)[0].series
    assert series.label == "s = 1"
    assert_allclose(series.y[:3], [0.8, 0.2, 0.8])
