"""Expressions over arrays, with their values, derivatives and interval bounds."""

from estcli.formula import arithmetic  # noqa: F401  (it gives Expr its operators)
