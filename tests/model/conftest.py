import textwrap

import numpy as np
import pytest

from estcli.errors import Invalid
from estcli.model.build import build_problem
from estcli.model.loading import load_spec


@pytest.fixture
def problem(tmp_path):
    """`problem(text, csv)` compiles a spec, with `csv` saved beside it as d.csv."""

    def problem(text, csv=""):
        (tmp_path / "d.csv").write_text(csv, encoding="utf-8")
        (tmp_path / "spec.yaml").write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return build_problem(load_spec(tmp_path / "spec.yaml"))

    with np.errstate(all="ignore"):
        yield problem


@pytest.fixture
def mistakes(problem):
    """`mistakes(text, csv, part)` gives all that are reported when that part of the problem is asked for."""

    def mistakes(text, csv="", part="model"):
        with pytest.raises(Invalid) as caught:
            getattr(problem(text, csv), part)
        return [caught.value, *caught.value.others]

    return mistakes
