"""An order statistic of independent terms as one variable, and a sorted list of exponential terms as a linear one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from estcli.detection.laws.conditioning.statistic import (
    Statistic,
    affine_law,
    is_same_law,
    numbers_in,
    parameters_of,
    scalar_with,
)
from estcli.detection.laws.conditioning.totals import ALIKE, diagonal, levels_of
from estcli.detection.laws.order_statistics import Ranked, Selected, has_closed_tails
from estcli.distributions.base import Distribution, column
from estcli.distributions.positive import Exponential
from estcli.graph.arithmetic import chain
from estcli.graph.arrays import cumsum_last, is_sorting, rank_of, sum_to
from estcli.graph.expr import Array, Expr, Shape, fresh_variable, walk
from estcli.graph.program import evaluate
from estcli.graph.special.logs import log_sum_exp
from estcli.graph.structure import degree, entry, replaced
from estcli.inference.target import Variable

MOST_LAWS, MOST_WAYS = 4, 2000  # among the terms, and to share the places below the rank among those laws

Reduce = Callable[[Statistic], Statistic]


class RankedAmong(Selected):
    """Of `counts[i]` draws of each law, as with interferers among a detector's cells, the one with `rank` below it.

    Its density is a sum over the law that it is from, and over how many of each law's other draws lie below it (David
    and Nagaraja, "Order Statistics", 2003, section 5.2).
    """

    def __init__(self, laws: Sequence[Distribution], counts: Sequence[int], rank: int) -> None:
        self.laws, self.counts, self.rank = tuple(laws), np.array(counts), rank

    def _ways(self) -> np.ndarray:
        """[below, at or above; law; way]: how many draws are there. The commonest law takes the places left."""
        ways, most = [], self.counts.argmax()
        for at in np.eye(len(self.laws), dtype=int):
            for others in itertools.product(*map(range, np.delete(self.counts - at, most) + 1)):
                below = np.insert(others, most, self.rank - sum(others))
                ways.append([below, at, self.counts - at - below])
        return np.transpose([way for way in ways if np.min(way) >= 0], (1, 2, 0))

    def log_density(self, y: Expr) -> Expr:
        ways, log_factorial = self._ways(), np.vectorize(lambda n: math.lgamma(n + 1))
        terms = log_factorial(self.counts).sum() - log_factorial(ways).sum((0, 1))
        for law, powers in zip(self.laws, ways.transpose(1, 0, 2), strict=True):
            logs = law.log_cdf(y), law.log_density(y), law.log_survival(y)
            terms = sum((chain(power, column(x)) for power, x in zip(powers, logs, strict=True)), terms)
        return log_sum_exp(terms)

    def draw(self, rng: np.random.Generator, values: Mapping[str, Array], count: int, shape: Shape) -> Array:
        draws = [law.draw(rng, values, count, (*shape, n)) for law, n in zip(self.laws, self.counts, strict=True)]
        return np.sort(np.concatenate(draws, -1))[..., self.rank]


def with_rank(statistic: Statistic, y: Variable, reduced: Reduce) -> Statistic | None:
    """If some of y's entries are used only through one order statistic, of terms that are `reduced` to variables."""
    for node in walk(statistic.uses([y.name])):
        rank = rank_of(node)
        if y.name not in node.names or (rank is None and not (is_sorting(node) and len(node.shape) == 1)):
            continue
        found = _laws_of_terms(statistic, node, reduced)
        if found is None:
            continue
        (laws, counts), size = found, node.args[0].size
        if rank is None:
            if spaced := len(laws) == 1 and _with_spacings(statistic, node, laws[0]):
                return spaced
        elif len(laws) * math.prod(count + 1 for count in sorted(counts)[:-1]) <= MOST_WAYS:
            law = RankedAmong(laws, counts, rank) if laws[1:] else Ranked(laws[0], rank, size - 1 - rank, size)
            ranked = scalar_with(law)
            return statistic.with_nodes({node: ranked.symbol}, [ranked])
    return None


def _with_spacings(statistic: Statistic, node: Expr, law: Distribution) -> Statistic | None:
    """The gaps between sorted exponential values are independent and exponential too (Renyi, 1953)."""
    form = law.energy()
    if form is None or not (form.df.equals(2) and form.signal.equals(0)):
        return None
    gaps = Variable(fresh_variable(node.shape), Exponential(mean=2 * form.noise))
    return statistic.with_nodes({node: cumsum_last(gaps.symbol / np.arange(node.size, 0.0, -1))}, [gaps])


def _laws_of_terms(statistic: Statistic, node: Expr, reduced: Reduce) -> tuple[list[Distribution], list[int]] | None:
    """The distinct laws of the terms that a node ranks, and how many have each."""
    terms, sources = node.args[0], [x for x in statistic.variables if x.name in node.names]
    kinds = _kinds(statistic, node, sources) if len(sources) == len(node.names) else None
    if kinds is None or len(kinds) > 2 * MOST_LAWS:
        return None
    laws: list[Distribution] = []
    counts: list[int] = []
    for members in kinds:
        term = reduced(Statistic.of(sources, entry(terms, members[0])))
        law = affine_law(term.formula, term.variables)
        if law is None or not has_closed_tails(law):
            return None
        place = next((i for i, other in enumerate(laws) if is_same_law(law, other)), len(laws))
        if place == len(laws):
            laws, counts = [*laws, law], [*counts, 0]
        counts[place] += len(members)
    return (laws, counts) if len(laws) <= MOST_LAWS else None


def _kinds(statistic: Statistic, node: Expr, sources: Sequence[Variable]) -> list[list[int]] | None:
    """The terms that are the same polynomial of like entries. None unless each has independent entries to itself."""
    terms, numbers = node.args[0], np.arange(1.0, node.args[0].size + 1)
    if degree(terms, node.names) > 2 or any(x.distribution.event_shape or x.distribution.is_sequence for x in sources):
        return None
    if any(not x.distribution.names.isdisjoint(node.names) for x in sources):
        return None
    offsets = np.ravel(evaluate(terms, {x.name: np.zeros(x.shape) for x in sources}))
    keys: list[list[tuple[float, ...]]] = [[(offset,)] for offset in offsets.tolist()]
    # With the terms weighted by their numbers' powers, an entry's coefficients show the one term that uses it.
    sums = [sum_to(terms * (numbers**power).reshape(terms.shape), ()) for power in range(3)]
    for place, x in enumerate(sources):
        found, levels = diagonal(sums, x.symbol), levels_of(list(parameters_of(x.distribution)), x.shape)
        if found is None or levels is None:
            return None
        is_used = (found.a != 0).any(0) | (found.b != 0).any(0)
        weights = np.where(found.a.any(0), found.a, found.b)[:, is_used]
        owners = np.rint(weights[1] / weights[0])
        powers = owners ** np.arange(3.0)[:, None]
        if not all(np.allclose(own[:, is_used], own[0, is_used] * powers, ALIKE, 0) for own in (found.a, found.b)):
            return None
        if not _are_unused(statistic, node, x, is_used):
            return None
        rows = np.column_stack([found.a[0], found.b[0], *levels])[is_used]
        for owner, row in zip(owners.astype(int).tolist(), rows.tolist(), strict=True):
            keys[owner - 1].append((place, *(float(f"{value:.12g}") for value in row)))
    kinds: dict[tuple[tuple[float, ...], ...], list[int]] = {}
    for term, key in enumerate(keys):
        kinds.setdefault(tuple(sorted(key)), []).append(term)
    return list(kinds.values())


def _are_unused(statistic: Statistic, node: Expr, x: Variable, entries: np.ndarray) -> bool:
    """Whether nothing but the node uses these entries of x. Other order statistics are seen through."""
    uses = replaced(statistic.uses([x.name]), {node: fresh_variable(node.shape)})
    ranked = {
        other: sum_to(other.args[0] * _unrelated(other.args[0]), ())
        for other in walk(uses)
        if rank_of(other) is not None
    }
    others = numbers_in(replaced(uses, ranked), [x.name], 2)
    found = others and diagonal(others, x.symbol)
    return others == [] or bool(found and not (found.a[:, entries].any() or found.b[:, entries].any()))


def _unrelated(x: Expr) -> np.ndarray:
    """Weights for its entries, among which nothing cancels."""
    return np.log(np.arange(x.size) + np.pi).reshape(x.shape)
