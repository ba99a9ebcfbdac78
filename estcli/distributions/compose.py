"""The ways to make a law from formulas and from other laws."""

from __future__ import annotations

from collections.abc import Mapping

from estcli.distributions.base import Distribution
from estcli.distributions.custom import custom
from estcli.distributions.mixtures import cases, mixture
from estcli.distributions.shifts import shifted
from estcli.distributions.tables import exact, table
from estcli.distributions.truncation import truncated
from estcli.formula.expr import Array

__all__ = ["cases", "check_total", "custom", "exact", "mixture", "shifted", "table", "truncated"]


def check_total(law: Distribution, values: Mapping[str, Array]) -> None:
    """Raise Invalid where a pdf, pmf, table or set of weights goes negative or doesn't total 1.

    `values` gives each variable that the law uses, with one batch axis.
    """
    law.check(values)
