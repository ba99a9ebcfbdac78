"""The old name of `transforms`, until its callers have moved."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from estcli.distributions.base import Support
from estcli.inference.target import Variable
from estcli.inference.transforms import Layout, Transform, unconstrain

__all__ = ["Layout", "Space"]


class Space(Transform):
    def __init__(self, unknowns: Sequence[Variable], supports: Mapping[str, Support] | None = None) -> None:
        free = unconstrain(unknowns, supports)
        super().__init__(free.coordinates.symbols, free.values, free.inverses, free.log_jacobian, free.is_log)
        self.continuous = tuple(x for x in unknowns if x.name in free.values)
        self.discrete = tuple(x for x in unknowns if x.name not in free.values)
