"""The law of a function of a random value, by change of variables."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from estcli.distributions import pieces
from estcli.distributions.base import Condition, Distribution
from estcli.distributions.entries import at_each
from estcli.distributions.pieces import Function, Piece
from estcli.distributions.shifts import shifted
from estcli.distributions.support import (
    MINUS_INFINITY,
    ROUNDING,
    ZERO,
    Event,
    Support,
    greater_end,
    integers,
    is_infinite,
    lesser_end,
    on_lattice,
)
from estcli.distributions.tables import table
from estcli.errors import Invalid
from estcli.graph import arithmetic as ops
from estcli.graph.analysis.affine import affine_slopes
from estcli.graph.analysis.entrywise import only_pads
from estcli.graph.arithmetic import absolute, exp, log, where
from estcli.graph.arrays import filled
from estcli.graph.derivatives import gradient
from estcli.graph.expr import Array, Expr, Operation, Shape, constant, fresh_variable, walk
from estcli.graph.program import evaluate
from estcli.graph.structure import is_same, substitute

MOST_LISTED = 256  # values of a discrete law, each of which is put through the function
OFFSETS = {ops.floor: 0.0, ops.ceil: -1.0, ops.nearest: -0.5}  # from a whole number to the least that rounds to it


class OfBase(Distribution):
    """The law of `of(Z)`, where Z has the law `base`."""

    base: Distribution

    @abstractmethod
    def of(self, z: Expr) -> Expr: ...

    def draw(self, rng: np.random.Generator, values: Mapping[str, Array], count: int, shape: Shape) -> Array:
        z = fresh_variable(shape)
        return evaluate(self.of(z), {**values, z.name: self.base.draw(rng, values, count, shape)})

    def without_atoms(self) -> tuple[Distribution, Callable[[Expr], Expr]]:
        if not self.support.atoms:
            return super().without_atoms()
        law, inner = self.base.without_atoms()
        return law, lambda z: self.of(inner(z))


class Image(OfBase):
    """Where the function is level the law has an atom, and its density there is the atom's probability."""

    def __init__(self, base: Distribution, function: Function, *parameters: Expr) -> None:
        self.base, self.function, self.parameters = base, function, parameters

    def of(self, z: Expr) -> Expr:
        return self.function.value(z, *self.parameters)

    def _pieces(self) -> list[Piece]:
        """Those that the base can reach."""
        whole = self.base.support
        has_points = whole.is_discrete or bool(whole.atoms)

        def is_reached(domain: Event) -> bool:
            room = lesser_end(domain.high, whole.high) - greater_end(domain.low, whole.low)
            is_closed = has_points and domain.without_low.equals(0) and domain.without_high.equals(0)
            return not room.is_constant or bool(np.any(room.value >= 0 if is_closed else room.value > 0))

        return [piece for piece in self.function.pieces(*self.parameters) if is_reached(piece.domain)]

    def _atoms(self) -> list[tuple[Expr, Expr]]:
        """Each value that has a probability, and its logarithm. A value may come twice."""
        levels = [piece for piece in self._pieces() if piece.inverse is None]
        found = [(piece.first, self.base.log_probability(piece.domain)) for piece in levels]
        for z in self.base.support.atoms:
            is_counted = sum((piece.domain.holds(z) for piece in levels), ZERO)
            if not is_counted.equals(1):
                found.append((self.of(z), where(is_counted, MINUS_INFINITY, self.base.log_density(z))))
        return found

    @property
    def support(self) -> Support:
        whole, lows, highs = self.base.support, [], []
        for piece in (found := self._pieces()):
            start, stop = piece.domain.within(whole._replace(step=None, values=None))
            first = piece.first if piece.inverse is None or start is piece.domain.low else self._at(start, piece.first)
            last = piece.last if piece.inverse is None or stop is piece.domain.high else self._at(stop, piece.last)
            lows.append(where(piece.rises, first, last))
            highs.append(where(piece.rises, last, first))
        low, high = functools.reduce(lesser_end, lows), functools.reduce(greater_end, highs)
        atoms = _distinct([value for value, _ in self._atoms()])
        if all(piece.inverse is None for piece in found):
            return Support(low, high, values=atoms)
        return whole._replace(low=low, high=high) if whole.is_discrete else Support(low, high, atoms=atoms)

    def _at(self, z: Expr, limit: Expr) -> Expr:
        if is_infinite(z) or not z.is_constant:
            return limit if is_infinite(z) else self.of(z)
        y = self.of(z)
        return (
            constant(np.where(np.isfinite(y.value), y.value, limit.value)) if y.is_constant and limit.is_constant else y
        )

    def conditions(self) -> list[Condition]:
        own = [Condition(self.base.support.low - self.function.least)] if self.function.least > -np.inf else []
        return super().conditions() + [x for x in own if not x.margin.is_constant]

    def log_density(self, y: Expr) -> Expr:
        terms = [self._stretched(piece, piece.inverse, y) for piece in self._pieces() if piece.inverse]
        atoms = [(_matches(y, value), mass) for value, mass in self._atoms()]
        is_atom = sum((matches for matches, _ in atoms), ZERO) > 0
        masses = [where(matches, mass, MINUS_INFINITY) for matches, mass in atoms]
        return self.if_legal(where(is_atom, _log_sum(masses), _log_sum(terms)))

    def _stretched(self, piece: Piece, inverse: Callable[[Expr], Expr], y: Expr) -> Expr:
        """The base's density at the root on this piece, times the slope of the inverse."""
        root = inverse(t := fresh_variable())
        slope = affine_slopes([root], t.name).get(root)
        stretch = log(absolute(at_each(gradient(root, [t])[0], t, y) if slope is None else slope))
        return ops.within(self.base.log_density(inverse(y)) + stretch, y, *_image(piece))

    def log_probability(self, event: Event) -> Expr:
        return self.if_legal(_log_sum([self._of_piece(piece, event) for piece in self._pieces()]))

    def _of_piece(self, piece: Piece, event: Event) -> Expr:
        if piece.inverse is None:
            return where(event.holds(piece.first), self.base.log_probability(piece.domain), MINUS_INFINITY)
        (least, most), inverse, domain = _image(piece), piece.inverse, piece.domain

        def root(y: Expr, rises: bool) -> Expr:
            below, above = (domain.low, domain.high) if rises else (domain.high, domain.low)
            if is_infinite(y):
                return above if y.equals(np.inf) else below
            z = where(y <= least, below, where(y >= most, above, inverse(y)))
            for atom in self.base.support.atoms:  # which rounding must not miss
                z = where(_matches(y, self.of(atom)) * domain.holds(atom), atom, z)
            return z

        def chance(rises: bool) -> Expr:
            low, high = root(event.low, rises), root(event.high, rises)
            flags = event.without_low * (event.low >= least), event.without_high * (event.high <= most)
            roots = Event(low, high, *flags) if rises else Event(high, low, *flags[::-1])
            return self.base.log_probability(roots.meet(domain))

        is_met = (event.low <= most) * (event.high >= least)
        if piece.rises.equals(1) or piece.rises.equals(0):
            return where(is_met, chance(piece.rises.equals(1)), MINUS_INFINITY)
        return where(is_met, where(piece.rises, chance(True), chance(False)), MINUS_INFINITY)

    def expectation(self, quantity: Callable[[Expr], Expr]) -> Expr:
        if self.support.is_discrete:
            return super().expectation(quantity)
        return filled(self.base.expectation(lambda z: quantity(self.of(z))), self.shape)


class Rounded(OfBase):
    """A quantiser's output: `floor`, `ceil` or `round` of the base."""

    def __init__(self, base: Distribution, op: Operation) -> None:
        self.base, self.op = base, op

    def of(self, z: Expr) -> Expr:
        return self.op(z)

    @property
    def support(self) -> Support:
        return integers(*(end if is_infinite(end) else self.op(end) for end in self.base.support[:2]))

    def log_density(self, y: Expr) -> Expr:
        return self._log_from(y, y)

    def log_probability(self, event: Event) -> Expr:
        first, last = (end if is_infinite(end) else whole for end, whole in zip(event, event.integers(), strict=False))
        return where(first <= last, self._log_from(first, last), MINUS_INFINITY)

    def _log_from(self, first: Expr, last: Expr) -> Expr:
        low, high = (k if is_infinite(k) else k + (OFFSETS[self.op] + up) for up, k in enumerate((first, last)))
        if not (self.base.support.is_discrete or self.base.support.atoms):
            return self.base.log_probability(Event(low, high))
        return self.base.log_probability(Event(low, high, self.op(low) < first, self.op(high) > last))


def _image(piece: Piece) -> tuple[Expr, Expr]:
    return where(piece.rises, piece.first, piece.last), where(piece.rises, piece.last, piece.first)


def _matches(y: Expr, value: Expr) -> Expr:
    return ops.equal(y, 0) if value.equals(0) else absolute(y - value) <= ROUNDING * absolute(value)


def _log_sum(terms: Sequence[Expr]) -> Expr:
    return functools.reduce(ops.logaddexp, terms) if terms else MINUS_INFINITY


def _distinct(values: Sequence[Expr]) -> tuple[Expr, ...]:
    return tuple(x for i, x in enumerate(values) if not any(is_same(x, other) for other in values[:i]))


def image_of(law: Distribution, z: Expr, formula: Expr) -> Distribution:
    """The law of a formula of z, where z has this law. Each entry of a list is a draw of its own."""
    if law.event_shape or not law.is_proper:
        raise Invalid("A flat distribution, or one of vectors, may only be shifted and scaled.")
    for inner, step in _steps(formula, z):
        law = _after(law, inner, step)
    return law


def preimage(z: Expr, formula: Expr, y: Expr) -> Expr | None:
    """The z at which the formula is y, if each step of it is affine, or monotone wherever it has a value."""
    for inner, step in reversed(list(_steps(formula, z))):
        if (line := _line(inner, step)) is not None:
            y = (y - line[0]) / line[1]
            continue
        function = pieces.CLOSED_FORMS.get((step.op, 0)) if step.args == (inner,) else None
        found = function.pieces() if function else []
        if len(found) != 1 or found[0].inverse is None:
            return None
        y = found[0].inverse(y)
    return y


def _steps(formula: Expr, z: Expr) -> Iterator[tuple[Expr, Expr]]:
    """The formula as f(g(...(z))), innermost first: each step as a new variable, and a formula of it.

    A step ends at a node through which every path from z passes, unless it can go on and stay affine.
    """
    nodes = [node for node in walk([formula]) if z.name in node.names]
    if not all(node.op is None or node.op.partials or only_pads(node) for node in nodes):
        raise Invalid("A function of a random value must work on each entry by itself.")
    last_use = {arg: i for i, node in enumerate(nodes) for arg in node.args}
    reach = np.maximum.accumulate([0, *(last_use.get(node, 0) for node in nodes)])
    cuts = [node for i, node in enumerate(nodes) if reach[i] <= i and not (node.op and only_pads(node))]
    start = 0
    while start < len(cuts) - 1:
        inner = fresh_variable()
        later = _in_terms_of(cuts[start], inner, cuts[start + 1 :])
        count = max(next((i for i, x in enumerate(later) if _line(inner, x) is None), len(later)), 1)
        yield inner, later[count - 1]
        start += count


def _in_terms_of(old: Expr, new: Expr, roots: Sequence[Expr]) -> list[Expr]:
    """The roots with a single number in the place of a node, which may be a list."""
    done = {old: new}
    for node in walk(roots):
        if node not in done and node.op and any(arg in done for arg in node.args):
            args = [done.get(arg, arg) for arg in node.args]
            done[node] = args[0] if only_pads(node) else node.op(*args)
    return [done[root] for root in roots]


def _is(arg: Expr, z: Expr) -> bool:
    return arg is z or bool(arg.op and only_pads(arg) and arg.args[0] is z)


def _line(z: Expr, step: Expr) -> tuple[Expr, Expr] | None:
    slope = affine_slopes([step], z.name).get(step)
    return None if slope is None else (substitute(step, {z.name: 0.0}), slope)


def _after(law: Distribution, z: Expr, step: Expr) -> Distribution:
    support = law.support
    if (line := _line(z, step)) is not None:
        return Image(law, pieces.AFFINE, *line) if support.atoms else shifted(law, *line)
    if (values := support.listed(MOST_LISTED)) is not None:
        return _listed([(substitute(step, {z.name: x}), exp(law.log_mass(constant(x)))) for x in values])
    others = [arg for arg in step.args if z.name not in arg.names]
    places = [i for i, arg in enumerate(step.args) if _is(arg, z)]
    if len(places) == 1 and len(others) == len(step.args) - 1 and (found := _simple(law, step, places[0], others)):
        return found
    moving, fixed = _terms(step, z)
    if not fixed.equals(0):
        return _after(_after(law, z, moving), z, z + fixed)
    if step.names != {z.name} or step.shape:
        raise Invalid(
            "A random value that is used twice, or in this function, can't be mixed with unknowns or lists."
            " Apply the function first, as in `a + f(b + normal(0, sd=s))`."
        )
    low = np.min(support.low.value) if support.low.is_constant else -np.inf
    high = np.max(support.high.value) if support.high.is_constant else np.inf
    return _checked(Image(law, pieces.searched(step, z, low, high)))


def _terms(x: Expr, z: Expr) -> tuple[Expr, Expr]:
    """The sum of x's terms that use z, and that of the rest."""
    if z.name not in x.names:
        return ZERO, x
    if x.op and only_pads(x):
        return _terms(x.args[0], z)
    if x.op is not ops.add and x.op is not ops.subtract:
        return x, ZERO
    moving, fixed = map(x.op, *(_terms(arg, z) for arg in x.args))
    return moving, fixed


def _simple(law: Distribution, step: Expr, place: int, others: Sequence[Expr]) -> Distribution | None:
    """For one operation with a closed inverse."""

    def scaled(inner: Distribution, scale: Expr) -> Distribution:
        return Image(inner, pieces.AFFINE, ZERO, scale) if inner.support.atoms else shifted(inner, ZERO, scale)

    def image(inner: Distribution, function: Function, *parameters: Expr) -> Distribution:
        return _checked(Image(inner, function, *parameters))

    if step.op in OFFSETS:
        return Rounded(law, step.op)
    if function := pieces.CLOSED_FORMS.get((step.op, place)):
        return image(law, function, *others)
    if step.op is ops.divide:
        return scaled(image(law, pieces.RECIPROCAL), others[0])
    if step.op is not ops.power:
        return None
    (other,), exponential, logarithm = others, pieces.CLOSED_FORMS[ops.exp, 0], pieces.CLOSED_FORMS[ops.log, 0]
    if place:
        return image(scaled(law, log(other)), exponential)
    if other.names or other.shape:
        return image(scaled(image(law, logarithm), other), exponential)
    raised = image(law, pieces.power_of(abs(float(other.value))))
    return raised if other.value > 0 else image(raised, pieces.RECIPROCAL)


def _checked(law: Image) -> Image:
    base, least = law.base.support, law.function.least
    if base.low.is_constant and np.any(base.low.value < least):
        raise Invalid(f"This has no value where the random value is below {least:g}, as it may be.")
    if base.is_discrete and law.support.values is None:
        is_clip = law.function in (pieces.AT_LEAST, pieces.AT_MOST) and base.step is not None
        if not (is_clip and _is_on(law)):
            raise Invalid(
                f"A discrete value with more than {MOST_LISTED} values may only be shifted, scaled, rounded, compared,"
                " or clipped at one of its values."
            )
    return law


def _is_on(law: Image) -> bool:
    off = on_lattice(ZERO, law.parameters[0], law.base.support)
    return not off.is_constant or off.equals(0)


def _listed(rows: Sequence[tuple[Expr, Expr]]) -> Distribution:
    values = _distinct([value for value, _ in rows])
    return table(values, [sum((p for x, p in rows if is_same(x, value)), ZERO) for value in values])
