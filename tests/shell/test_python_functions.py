"""The commands as Python functions."""

import json
import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
import yaml
from scipy import stats

import estcli
from estcli.api.commands import COMMANDS
from estcli.api.functions import CONVERTERS, Keywords

NORMAL = {"prior": {"m": "flat", "s": "flat(0, inf)"}, "likelihood": {"y": "normal(m, sd=s)"}}
Y = [1.0, 2.5, 2.0, 4.5]
LEVEL = {
    "let": {"n": 4},
    "likelihood": {"y": {"dist": "normal(a, sd=1)", "size": "n"}},
    "hypotheses": {"noise": {"given": {"a": 0}}, "signal": {"given": {"a": 1}}},
}


@pytest.fixture(autouse=True)
def show_faults(monkeypatch):
    monkeypatch.setenv("ESTCLI_DEBUG", "1")


@pytest.mark.parametrize(("command", "value"), [("map", 1 / 3), ("ml", 1 / 5), ("mmse", 3 / 8)])
def test_a_result_has_the_fields_the_json_and_the_table_of_the_command(cli, write_spec, first, command, value):
    path = write_spec(first)
    result = getattr(estcli, command)(path, set={"y": 5})
    assert type(result.estimates["x"].value) is float and result.estimates["x"].value == pytest.approx(value)
    assert result.to_dict() == json.loads(cli(command, path, "--set", "y=5", "--format", "json").stdout)
    assert repr(result) == cli(command, path, "--set", "y=5").stdout.rstrip()
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()


def test_a_mapping_may_hold_arrays_infinities_and_complex_numbers():
    spec = {
        "let": {"H": np.array([[1.0, 0], [1, 1], [1, 2]]), "top": math.inf},
        "prior": {"b": {"dist": "flat(-top, top)", "size": np.int64(2)}},
        "likelihood": {"y": "normal(H @ b, sd=1e-5)"},
        "observation": {"y": (1, 3, 5)},
    }
    assert estcli.ml(spec).estimates["b"].value == pytest.approx(np.array([1, 2]))
    assert estcli.ml(spec, set={"y": np.array([2, 1, 0])}).estimates["b"].value == pytest.approx([2, -1])
    spec = {
        "prior": {"h": "complex_flat"},
        "likelihood": {"y": "complex_normal(h, 1)"},
        "observation": {"y": [1 + 2j, 3j]},
    }
    assert estcli.ml(spec).estimates["h"].value == pytest.approx(0.5 + 2.5j)


def test_data_are_a_path_a_mapping_or_a_record_array(tmp_path):
    (tmp_path / "y.csv").write_text("y\n" + "\n".join(map(str, Y)))
    for data in (tmp_path / "y.csv", {"y": Y, "other": object()}, np.array([(y,) for y in Y], [("y", float)])):
        assert estcli.ml(NORMAL, data=data).estimates["s"].value == pytest.approx(np.std(Y))


def test_a_data_frame_brings_its_labels_gaps_flags_dates_and_index():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(
        {
            "site": pandas.Categorical(["b", "a", "b", "a", "a", "a"]),
            "y": pandas.array([1, 10, 3, None, 14, 99], "Int64"),
            "valid": [True] * 5 + [False],
            "day": pandas.date_range("2024-03-01", periods=6),
        }
    ).set_index("day")
    spec = {
        "data": {"missing": "drop", "where": 'valid and day > date("2024-01-01")'},
        "prior": {"m": {"dist": "flat", "per": "site"}},
        "likelihood": {"y": "normal(m[site], sd=1)"},
    }
    result = estcli.ml(spec, data=frame)
    assert (list(result.estimates["m"].labels), result.estimates["m"].value) == (["b", "a"], pytest.approx([2, 12]))
    rows = pandas.DataFrame(estcli.ml(NORMAL, data=frame.dropna()[:4], by="site").to_rows())
    assert rows[rows.name == "m"].set_index("set.site").value.to_dict() == pytest.approx({"b": 2, "a": 12})
    with pytest.raises(estcli.Invalid, match="entry 4 .* is missing"):
        estcli.ml(NORMAL, data=frame)


def test_options_act_as_their_flags_do():
    z = stats.norm.isf(0.01)
    assert estcli.lrt(LEVEL, alpha=0.01).power == pytest.approx(stats.norm.sf(z - 2))
    found = estcli.lrt(LEVEL, alpha=0.01, find=("n", 1, 100), until=("power", 0.9), integer=True)
    assert found.set == {"n": math.ceil((z + stats.norm.ppf(0.9)) ** 2)}
    swept = estcli.lrt(LEVEL, alpha=0.01, sweep={"n": np.array([1, 9])})
    assert [test.power for test in swept] == pytest.approx(stats.norm.sf(z - np.array([1, 3])))
    assert estcli.crlb(NORMAL, data={"y": Y}, at={"m": 0, "s": 2}).crlb == pytest.approx({"m": 1, "s": 0.5})
    spec = {"prior": {"x": "normal(0, sd=1)"}, "likelihood": {"y": "normal(x, sd=1)"}}
    assert estcli.lmmse(spec).estimates["x"].mse == pytest.approx(0.5)
    assert estcli.risk(spec | {"risk": {"estimators": ["ml"]}}).estimators["ml"]["x"].mse == pytest.approx(1)


def test_every_option_of_a_command_is_a_typed_keyword():
    taken = {name for command in COMMANDS.keys() & set(estcli.__all__) for name in COMMANDS[command].options}
    assert taken - {"shard"} == CONVERTERS.keys() == {*Keywords.__annotations__, "by", "each", "sweep"}


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"level": 95}, "between 0 and 1"),
        ({"levle": 0.9}, "Did you mean `level`"),
        ({"alpha": 0.1}, "goes with `lrt`"),
        ({"side": "left"}, "`lower` or `upper`"),
        ({"set": {"q": 1}}, "can't be set"),
        ({"set": {"y": [1, np.nan]}}, "nothing missing"),
        ({"set": {"y": None}}, "takes a number"),
        ({"sweep": {"q": [1, 2]}}, "can't be set"),
        ({"data": np.zeros(3)}, "no named columns"),
        ({"data": {"y": [[1], [2, 3]]}}, "equally long"),
        ({"by": "lot"}, "no column `lot`"),
    ],
)
def test_a_wrong_call_is_invalid(keywords, words):
    with pytest.raises(estcli.Invalid, match=words):
        estcli.ml(NORMAL, **{"data": {"y": Y}} | keywords)


def test_each_status_is_an_exception(first):
    with pytest.raises(estcli.Invalid, match="`xx` is not defined") as raised:
        estcli.map(yaml.safe_load(first.replace("p=x", "p=xx")))
    assert "geometric(p=xx)" in raised.value.__notes__[0] and raised.value.location.line
    with pytest.raises(estcli.NoAnswer) as raised:
        estcli.mmse({"prior": {"x": "flat"}, "likelihood": {"y": "cauchy(x, 1)"}, "observation": {"y": 2}})
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.reason, copy.partial.estimates["x"].median) == ("no_mean", pytest.approx(2))
    with pytest.raises(estcli.NotConverged, match="timeout"):
        estcli.mmse(NORMAL, data={"y": Y}, timeout=1e-4)


def test_a_group_that_fails_is_an_exception_in_its_place():
    fits = estcli.ml(NORMAL, data={"lot": [7, 7, 8, 9, 9], "y": [1, 3, 5, 4, 8]}, by="lot")
    assert fits.sets == [{"lot": 7}, {"lot": 8}, {"lot": 9}] and isinstance(fits[1], estcli.NoAnswer)
    assert [fit.estimates["m"].value for fit in fits[::2]] == pytest.approx([2, 6])
    assert "no answer" in repr(fits)


def test_a_notebook_gets_a_table_in_which_text_stays_text():
    html = estcli.ml(NORMAL | {"title": "<script>"}, data={"y": Y})._repr_html_()
    assert "<table>" in html and "2.5" in html and "&lt;script&gt;" in html and "<script" not in html


def test_importing_and_calling_change_nothing_and_print_nothing():
    script = f"""
import sys, os, gc, signal, warnings
import estcli
assert not {{"numpy", "click", "yaml", "rich"}} & sys.modules.keys()
import numpy
def state():
    handlers = [signal.getsignal(s) for s in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)]
    random = numpy.random.get_state()[1].tolist()
    limits = gc.isenabled(), gc.get_threshold(), sys.getrecursionlimit()
    return dict(os.environ), limits, numpy.geterr(), handlers, random, list(warnings.filters)
before = state()
estcli.mmse({NORMAL!r}, data={{"y": {Y * 2}}})
assert state() == before
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
