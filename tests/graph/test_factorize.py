"""A target's parts add up to it."""

import numpy as np
import pytest
from scipy import stats

from estcli.distributions.catalogue import make_family
from estcli.graph.arrays import rearrange
from estcli.graph.expr import constant, variable
from estcli.graph.program import evaluate
from estcli.inference.factorize import as_scalars, by_entry, independent_blocks
from estcli.inference.target import Variable
from estcli.model.model import Model, Observed

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
RATES, Z = variable("rates", (3,)), variable("z")
GROUP, COUNTS, AT = [2, 0, 0, 2], np.array([4.0, 1, 0, 2]), {"rates": np.array([0.5, 2, 3]), "z": 0.7}


def target():
    unknowns = (
        Variable(RATES, make_family("gamma", [constant([1, 2, 3])], {"rate": constant(2)})),
        Variable(Z, make_family("laplace", [constant(0), constant(1)], {})),
    )
    y = Variable(variable("y", (4,)), make_family("poisson", [rearrange(RATES, lambda r: r[GROUP])], {}))
    return Model(unknowns, (y,), {"y": Observed(COUNTS)}).log_joint()


def terms_by_hand():
    rows = stats.poisson.logpmf(COUNTS, AT["rates"][GROUP])
    return stats.gamma.logpdf(AT["rates"], [1, 2, 3], scale=0.5) + np.bincount(GROUP, rows)


def test_blocks_part_unknowns_unless_a_quantity_joins_them():
    assert [[x.name for x in block.unknowns] for block in independent_blocks(target())] == [["rates"], ["z"]]
    assert len(independent_blocks(target(), [RATES * Z])) == 1


def test_terms_by_entry():
    whole = target()
    terms, (rest,) = by_entry(whole, whole.unknowns[0])
    assert evaluate(terms, AT) == pytest.approx(terms_by_hand())
    assert evaluate(rest.log_value, AT) == pytest.approx(stats.laplace.logpdf(0.7))


def test_a_list_becomes_scalar_blocks():
    whole = target()
    scalars, rates = as_scalars(whole, whole.unknowns[0])
    at = {f"rates[{i}]": rate for i, rate in enumerate(AT["rates"])} | AT
    values = [evaluate(block.log_value, at) for block in independent_blocks(scalars)]
    assert values == pytest.approx([*terms_by_hand(), stats.laplace.logpdf(0.7)])
    assert evaluate(rates, at) == pytest.approx(AT["rates"])
