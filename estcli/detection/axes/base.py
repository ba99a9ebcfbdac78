"""What a continuous and a discrete axis share: pieces, and quadrature on them that is accurate at any depth."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estcli.errors import NotConverged
from estcli.numerics.grouped import group_log_sum, group_max
from estcli.numerics.lobatto import Lobatto

POINTS = 20
RULE = Lobatto(POINTS, checked=2)
NEGLIGIBLE = 45.0  # a piece this far below its group's peak, in log weight, is dropped
SMOOTH = 2.5e-9  # an integrand's last coefficients. The rule is exact to twice their degree, so errs by their square
TOTAL_ERROR = 2e-6  # by which a density may miss a total of 1
MAX_PIECES = 400_000
BETWEEN_POINTS = 3.0  # the log of what may lie between the points left out, over the largest of them
BELOW, AT, ABOVE = 0, 1, 2


class Pieces(NamedTuple):
    """Stretches of an axis. `low` and `high` are in the coordinate of their cell, and `group` is the caller's."""

    cell: np.ndarray
    low: np.ndarray
    high: np.ndarray
    group: np.ndarray

    def take(self, which: np.ndarray) -> Pieces:
        return Pieces(*(field[which] for field in self))

    @staticmethod
    def joined(parts: Sequence[Pieces]) -> Pieces:
        return Pieces(*map(np.concatenate, zip(*parts, strict=True)))

    def in_order(self) -> Pieces:
        return self.take(np.lexsort((self.high, self.low, self.cell)))


class Nodes(NamedTuple):
    """A quadrature rule with a row for each piece. `probes` gives an integrand's highest Chebyshev coefficients."""

    statistic: np.ndarray
    log_density: np.ndarray
    weights: np.ndarray
    probes: np.ndarray

    @property
    def log_masses(self) -> np.ndarray:
        return self.log_density + np.log(self.weights)

    def take(self, which: np.ndarray) -> Nodes:
        """These rows, as a finished rule."""
        return Nodes(self.statistic[which], self.log_density[which], self.weights[which], self.probes[which, :0])


class Survey(NamedTuple):
    """Points all over the range, and beyond the depth at which the axis stops."""

    law: np.ndarray
    is_left_out: np.ndarray
    is_last: np.ndarray  # whether doubles end just past it
    statistic: np.ndarray
    rounding: np.ndarray  # of the statistic, which far out may be all that is left of it
    log_densities: np.ndarray  # [hypothesis, point]

    @staticmethod
    def of(values: np.ndarray, is_ratio: bool, *of_pieces: np.ndarray) -> Survey:
        """From values[curve, piece, node], and the first three fields for each piece."""
        is_finite = np.isfinite(values[0])
        pieces, values = np.nonzero(is_finite)[0], values[:, is_finite]
        sizes = np.where(np.isfinite(values), np.abs(values), 0)
        law, is_left_out, is_last = (field[pieces] for field in of_pieces)
        return Survey(
            law, is_left_out, is_last, values[0], 1e-13 * (sizes.max(0) if is_ratio else sizes[0]), values[1:]
        )

    def signed(self, hypothesis: int, side: int, margin: float = 1.0) -> np.ndarray:
        """The least that side * statistic may be at each point, or -inf where the hypothesis rules it out."""
        return np.where(
            self.log_densities[hypothesis] > -np.inf, side * self.statistic - margin * self.rounding, -np.inf
        )

    def is_unbounded(self, hypothesis: int, side: int) -> bool:
        """Whether side * statistic still rises where rounding swamps it, or where doubles end.

        With a smaller margin for rounding it is seen farther out. What that adds shrinks if it tends to a limit.
        """
        count = int(self.law.max(initial=-1)) + 1

        def greatest(margin: float, where: np.ndarray) -> np.ndarray:
            return group_max(self.signed(hypothesis, side, margin)[where], self.law[where], count)

        most, far, near, nearer = (greatest(margin, ~self.is_last) for margin in (-1, 1, 30, 900))
        return bool(((far - near > (near - nearer) / 2) | (greatest(1, self.is_last) > most)).any())


class Axis(ABC):
    """A batch of laws of one number, each with a statistic and a density under every hypothesis."""

    pieces: Pieces  # the whole range in order, grouped by law
    owner: np.ndarray  # cell -> law
    count: int  # of laws
    hypothesis_count: int
    depth: float  # what lies below exp(-depth) under every hypothesis is left out
    accuracy: float  # of a probability, in relative terms
    resolution: float  # the statistic's rounding, where the mass is
    log_miss: float  # by which log L may be off, where a written constant leaves a density's total not quite 1
    survey: Survey

    @abstractmethod
    def nodes(self, pieces: Pieces, hypothesis: int) -> Nodes: ...

    @abstractmethod
    def divide(self, pieces: Pieces, parts: np.ndarray) -> Pieces:
        """Each piece as at least so many smaller ones."""

    @abstractmethod
    def ends(self, pieces: Pieces) -> np.ndarray:
        """The statistic at both ends of each piece."""

    @abstractmethod
    def positions(self, pieces: Pieces) -> np.ndarray:
        """The observed number at both ends of each piece."""

    @abstractmethod
    def cut(self, pieces: Pieces, levels: np.ndarray) -> Pieces:
        """The same range in order, grouped as BELOW, AT or ABOVE each law's level."""

    @abstractmethod
    def is_atom(self, pieces: Pieces) -> np.ndarray:
        """Whether the statistic takes each piece's values with positive probability."""

    @abstractmethod
    def is_exact(self, pieces: Pieces) -> np.ndarray:
        """Whether the nodes hold all the statistic's values in each piece, so that dividing it gains nothing."""

    def resolve(self, pieces: Pieces, hypothesis: int, tilt: float = 0.0) -> tuple[Pieces, Nodes]:
        """The pieces that matter to each group's integral of f exp(tilt S), divided until their rules are exact."""
        groups = int(pieces.group.max(initial=0)) + 1
        peak, done = np.full(groups, -np.inf), []
        for _ in range(30):
            nodes = self.nodes(pieces, hypothesis)
            log_f = nodes.log_density + tilt * nodes.statistic if tilt else nodes.log_density
            top = log_f.max(1, initial=-np.inf)
            log_size = top + np.log(nodes.weights.sum(1))
            peak = np.fmax(peak, group_max((log_f + np.log(nodes.weights)).max(1), pieces.group, groups))
            overshoot = np.where(nodes.probes.any((1, 2)), overshoot_of(log_f), 0)
            importance = log_size - peak[pieces.group]
            matters = importance + overshoot > -NEGLIGIBLE
            tail = np.abs(nodes.probes @ np.exp(log_f - top[:, None])[:, :, None]).sum((1, 2))
            noise = 2.5e-15 * np.maximum(np.abs(top), np.abs(nodes.log_density[:, 0]))
            is_rough = (overshoot > 1) | (tail > SMOOTH * np.exp(-importance / 2) + noise)
            is_final = matters & ~is_rough
            done.append((pieces.take(is_final), nodes.take(is_final), log_size[is_final]))
            pieces = pieces.take(matters & is_rough)
            if not pieces.cell.size:
                pieces = Pieces.joined([part[0] for part in done])
                nodes = Nodes(*map(np.concatenate, zip(*(part[1] for part in done), strict=True)))
                matters = np.concatenate([part[2] for part in done]) > peak[pieces.group] - NEGLIGIBLE
                return pieces.take(matters), nodes.take(matters)
            # A tilt may cancel a log density so large that only its rounding is left.
            if tilt and (np.abs(nodes.log_density).min(1)[importance > -1] > 1e11).any():
                break
            pieces = self.divide(pieces, np.where(overshoot[matters & is_rough] > 1, 12, 3))
            if pieces.cell.size > MAX_PIECES:
                break
        raise NotConverged("A density is too irregular to integrate.")

    def log_masses(self, pieces: Pieces, hypothesis: int, groups: int) -> np.ndarray:
        """The log probability of each group."""
        pieces, nodes = self.resolve(pieces, hypothesis)
        return group_log_sum(nodes.log_masses.ravel(), np.repeat(pieces.group, POINTS), groups)

    def log_left_out(self, hypothesis: int, side: int, levels: np.ndarray) -> float:
        """A bound on the mass that was left out, and at which side * statistic may exceed its law's level."""
        survey = self.survey
        is_beyond = survey.is_left_out & (survey.signed(hypothesis, side) > levels[survey.law])
        if not is_beyond.any():
            if not survey.is_unbounded(hypothesis, side):
                return -np.inf
            is_beyond = survey.is_last
        return float((survey.log_densities[hypothesis, is_beyond] + BETWEEN_POINTS).max(initial=-self.depth))

    def check_totals(self) -> None:
        """Every density must total 1, or some of its mass has been missed."""
        miss = np.abs([self.log_masses(self.pieces, h, self.count) for h in range(self.hypothesis_count)]).max()
        if not miss < TOTAL_ERROR:
            raise NotConverged("Part of a density's mass could not be found, so the error rates can't be trusted.")
        self.log_miss = 2 * float(miss) if miss > self.accuracy else 0.0
        self.accuracy += float(miss)


def overshoot_of(log_f: np.ndarray) -> np.ndarray:
    """How far each row's function may rise above its largest value at the nodes, between them."""
    around = np.clip(log_f.argmax(1)[:, None] + [-1, 1], 0, log_f.shape[1] - 1)
    return np.nan_to_num(log_f.max(1) - np.take_along_axis(log_f, around, 1).min(1)) / 3
