"""Maximising a target. This is the one place that chooses a method, and it imports only the one that it needs."""

from __future__ import annotations

from collections.abc import Mapping

from estcli.formula.expr import Array
from estcli.inference.maxima.found import EachMaximum, Maxima, Mode, Point
from estcli.inference.target import Target

__all__ = ["EachMaximum", "Maxima", "Mode", "Point", "find_modes", "maximize", "maximize_each"]


def is_single(target: Target) -> bool:
    """Whether there is just one unknown number."""
    return len(target.unknowns) == 1 and not target.unknowns[0].shape


def maximize(target: Target) -> Maxima:
    """The global maximisers. Raises NoAnswer where there is none, and NotConverged where they weren't reached."""
    if is_single(target):
        from estcli.inference.maxima.single import maximize_single

        return maximize_single(target)
    from estcli.inference.maxima.several import maximize_several

    return maximize_several(target)


def find_modes(target: Target) -> list[Mode]:
    """Every local maximum that the global search finds, the highest first. There may be none."""
    from estcli.inference.maxima.several import local_modes

    return local_modes(target)


def maximize_each(target: Target, values: Mapping[str, Array], start: Point | None = None) -> EachMaximum:
    """The maximum for each set of values of the target's other variables, such as data drawn many times.

    Each of `values` has one batch axis in front, or none. So has each of `start`, which is a hint for some unknowns.
    """
    from estcli.inference.maxima.each import maximize_batch

    return maximize_batch(target, values, start or {})
