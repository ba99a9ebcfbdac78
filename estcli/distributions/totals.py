"""Checking a formula that claims to be a density."""

from __future__ import annotations


def check_sign(law, values) -> None:
    pass


def check_unit_total(law, values) -> None:
    pass
