"""A spec's probability model in formulas: each variable's law given its parents, and the densities of them all."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import sympy as sp

from estcli.graph.expr import Expr, Shape
from estcli.inference.target import Variable, ancestors_first
from estcli.model.letters import Lettered
from estcli.spec import syntax
from estcli.symbolic.draws import Draws, NotSummable
from estcli.symbolic.functions import ONE, Extreme, Formula, IfZero, NoFormula, Where, evaluate, uses
from estcli.symbolic.integrals import integral
from estcli.symbolic.laws import Law, Reader
from estcli.symbolic.piecewise import Piece, by_value, resolved
from estcli.symbolic.products import exponential, merged
from estcli.symbolic.regions import Region, Symbols
from estcli.symbolic.simplify import Simplifier
from estcli.symbolic.translation import Translator

MOST_WRITTEN_OUT = 12  # entries of a list that each get a symbol
MOST_VALUES = 16  # of a variable whose values are taken one by one


class Vocabulary:
    """The symbols that the models of one spec share.

    `letters` has each one's values, with an axis over the settings in front. `counts` has, for each observed list
    whose length may vary, the letter or the `len` that stands for it and its value at each setting. With
    `writes_out`, each draw gets a symbol of its own.
    """

    def __init__(
        self,
        settings: int,
        letters: Mapping[str, np.ndarray],
        counts: Mapping[str, tuple[str, np.ndarray]],
        lists: Mapping[str, np.ndarray],
        writes_out: bool = False,
    ) -> None:
        self.symbols, self.lists, self.writes_out = Symbols(settings), lists, writes_out
        self.list_letters = {name: values for name, values in letters.items() if values.ndim == 2}
        self.entries: dict[str, np.ndarray] = {}  # name -> its symbols, in its shape
        self.draws: dict[str, Draws] = {}
        self.counts = {name: sp.Symbol(text) for name, (text, _) in counts.items()}
        for name, values in letters.items():
            if values[0].size <= MOST_WRITTEN_OUT:
                for symbol, values_of_one in zip(
                    self.declare(name, values.shape[1:]).flat, values.reshape(settings, -1).T, strict=True
                ):
                    self.symbols.add_letter(symbol, values_of_one)
        for name, (text, values) in counts.items():
            self.symbols.add_letter(self.counts[name], values)
            if text not in letters:
                is_taken = len(counts) > 1 or "n" in letters
                self.symbols.latex[self.counts[name]] = (
                    rf"n_{{\mathrm{{{name.replace('_', ' ')}}}}}" if is_taken else "n"
                )

    def declare(self, name: str, shape: Shape) -> np.ndarray:
        if math.prod(shape) > MOST_WRITTEN_OUT:
            raise NoFormula(f"`{name}` has too many entries to write out")
        names = [f"{name}[{', '.join(map(str, index))}]" if index else name for index in np.ndindex(shape)]
        self.entries[name] = np.array([sp.Symbol(entry) for entry in names], dtype=object).reshape(shape)
        return self.entries[name]

    def draws_of(self, name: str, size: int) -> Draws:
        if name not in self.draws:
            self.draws[name] = Draws(name, size, self.counts.get(name, sp.Integer(size)), self.symbols, self.lists)
        return self.draws[name]

    def translator(self, more: Mapping[str, Formula] | None = None) -> Translator:
        return Translator({**self.entries, **(more or {})})

    def reader(self, index: tuple[int, ...], shape: Shape) -> Reader:
        """For the draw at this index among draws of this shape."""
        translator = self.translator()

        def read(x: Expr, rank: int, more: dict[str, Formula]) -> Formula:
            entries = (self.translator(more) if more else translator).array(x)
            event_shape = x.shape[max(len(x.shape) - rank, 0) :]
            return np.broadcast_to(entries, shape + event_shape)[index]

        return read

    def reader_of_any(self, draws: Draws) -> Reader:
        def read(x: Expr, rank: int, more: dict[str, Formula]) -> Formula:
            if rank and len(x.shape) > rank:
                raise NotSummable
            return self.translator(more).array(x) if rank else draws.read(x, self.translator(more), self.list_letters)

        return read


@dataclass(eq=False)
class Node:
    """One draw, or with `draws` any one of many, given the nodes before it, which hold in the region."""

    symbols: tuple[sp.Symbol, ...]
    region: Region
    margins: tuple[Formula, ...]
    find_density: Callable[[], Piece]
    find_moments: Callable[[], tuple[np.ndarray, np.ndarray] | None] = lambda: None
    draws: Draws | None = None
    is_normal: bool = False

    @cached_property
    def density(self) -> Piece:
        return self.find_density()

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray] | None:
        return self.find_moments()

    @cached_property
    def whole(self) -> Piece:
        """The density of all its draws."""
        return self.density if self.draws is None else self.draws.likelihood(self.density, self.region)


def product(pieces: Sequence[Piece]) -> Piece:
    return functools.reduce(Piece.times, pieces, Piece(ONE))


class Model:
    def __init__(
        self, vocabulary: Vocabulary, lettered: Lettered, unknowns: Sequence[str], shapes: Mapping[str, Shape]
    ):
        self.vocabulary, self.symbols = vocabulary, vocabulary.symbols
        self.priors: list[Node] = []
        self.likelihoods: list[Node] = []
        self.written: Piece | None = None  # the joint density, where the spec gives that
        self.few_values: dict[sp.Symbol, tuple[Formula, ...]] = {}  # of each observed number that has only a few
        self._region = Region(self.symbols)
        observed = lettered.spec.observed_names
        if isinstance(lettered.spec.joint, syntax.JointDensity):
            self._add_joint(lettered, lettered.spec.joint, shapes)
        else:
            variables = [lettered.variable(name) for name in (*unknowns, *observed)]
            parents = frozenset().union(*(x.distribution.names for x in variables))
            for x in ancestors_first(variables[: len(unknowns)]) + ancestors_first(variables[len(unknowns) :]):
                self._add(x, x.name in observed, x.name in parents)
        # Every entry of every unknown. The last of a list that totals 1 is a formula of the others.
        self.entries: list[Formula] = [entry for name in unknowns for entry in vocabulary.entries[name].flat]
        self.unknowns: list[sp.Symbol] = [entry for entry in self.entries if entry.is_Symbol]

    @property
    def nodes(self) -> list[Node]:
        return self.priors + self.likelihoods

    def _add(self, x: Variable, is_observed: bool, is_parent: bool) -> None:
        vocabulary, event = self.vocabulary, x.distribution.event_shape
        if is_observed and len(x.shape) == 1 and x.shape[0] > 1 and not (event or is_parent or vocabulary.writes_out):
            draws = vocabulary.draws_of(x.name, x.shape[0])
            self._add_law(x, draws.y, vocabulary.reader_of_any(draws), is_observed, draws)
            return
        entries, shape = vocabulary.declare(x.name, x.shape), x.shape[: len(x.shape) - len(event)]
        if x.distribution.support.is_simplex:
            entries[..., -1] = 1 - entries[..., :-1].sum(axis=-1)
        for index in np.ndindex(shape):
            self._add_law(x, entries[index], vocabulary.reader(index, shape), is_observed)

    def _register(self, symbols: Sequence[sp.Symbol], is_observed: bool, is_whole: bool) -> None:
        for symbol in symbols:
            self.symbols.add_variable(symbol)
        self.symbols.unknowns.update(() if is_observed else symbols)
        self.symbols.integers.update(symbols if is_whole else ())

    def _add_law(self, x: Variable, y: Formula, reader: Reader, is_observed: bool, draws: Draws | None = None) -> None:
        law, support = Law(x.distribution, y, reader, self._region), x.distribution.support
        symbols = tuple(entry for entry in np.ravel(y) if entry.is_Symbol)
        step, origin = (None if end is None else law.read(end) for end in (support.step, support.origin))
        self._register(symbols, is_observed, step == 1 and self.symbols.is_whole(origin))
        if support.is_discrete and not x.distribution.event_shape:
            self._add_values(x, law, is_observed)
        node = Node(symbols, self._region, law.margins(), law.density, law.moments, draws)
        node.is_normal = x.distribution.gaussian() is not None
        (self.likelihoods if is_observed else self.priors).append(node)
        if draws is None:
            self._region = self._region.where(*node.margins)

    def _add_values(self, x: Variable, law: Law, is_observed: bool) -> None:
        """A table's values, or a short lattice's. An observed count stays a letter if its density is one formula."""
        listed = law.values()
        is_table = listed is not None
        if listed is None:
            listed = [sp.Rational(str(value)) for value in x.distribution.support.listed(MOST_VALUES) or ()]
        parents = self.symbols.variables_in(*listed)
        if not listed or any(parent not in self.symbols.values for parent in parents):
            return
        choices = itertools.product(*(self.symbols.values[parent] for parent in parents))
        values = {value.xreplace(dict(zip(parents, choice, strict=True))): 0 for choice in choices for value in listed}
        values |= dict.fromkeys(self.symbols.values.get(law.y, ()), 0)  # those under another hypothesis
        if x.labels:
            self.symbols.labels[law.y] = dict(x.labels)
        if is_observed:
            self.few_values[law.y] = tuple(values)
        if (
            is_table
            or not is_observed
            or any(uses(choice.args[0], [law.y]) for choice in law.density().value.atoms(IfZero))
        ):
            self.symbols.values[law.y] = tuple(values)
            self.symbols.samples.clear()

    def _add_joint(self, lettered: Lettered, joint: syntax.JointDensity, shapes: Mapping[str, Shape]) -> None:
        """By the chain rule, f(x) is the integral of f(x, y) over y, and f(y | x) is their ratio."""
        vocabulary, everywhere = self.vocabulary, self._region
        ranges = {**joint.unknown, **joint.observed}
        for name in ranges:
            self._register([vocabulary.declare(name, ()).item()], name in joint.observed, joint.density.is_discrete)
        read, margins = vocabulary.translator().number, {}
        for name, entry in ranges.items():
            low, high = (read(lettered.numbers(end)) for end in (entry.value.low, entry.value.high))
            margins[name] = [
                end for end in (sp.Symbol(name) - low, high - sp.Symbol(name)) if not end.has(sp.oo, -sp.oo)
            ]
        unknowns, observed = (tuple(map(sp.Symbol, names)) for names in (joint.unknown, joint.observed))
        before, after = (
            tuple(margin for name in names for margin in margins[name]) for names in (joint.unknown, joint.observed)
        )
        inside = everywhere.where(*before, *after)
        value = resolved(read(lettered.numbers(joint.density.formula)), inside)
        value = exponential(value, inside) if joint.density.is_log else value
        if not joint.density.is_discrete:
            value, after = Piece(value, after).with_cuts_as_margins()
            before += tuple(margin for margin in after if not uses(margin, observed))
            after = tuple(margin for margin in after if uses(margin, observed))
            inside = everywhere.where(*before, *after)
        if joint.normalize:
            value /= Simplifier(everywhere)(integral(Piece(value, inside.margins), unknowns + observed, everywhere))
        region = everywhere.where(*before)

        def marginal() -> Piece:
            return Piece(Simplifier(region)(integral(Piece(value, after), observed, region)), before)

        prior = Node(unknowns, everywhere, before, marginal)
        node = Node(observed, region, after, lambda: Piece(merged(value / prior.density.value, inside), after))
        self.priors.append(prior)
        self.likelihoods.append(node)
        lists = [name for name in joint.observed if shapes[name]]
        if not lists:
            self.written = Piece(value, inside.margins)
        elif len(observed) == 1 and not vocabulary.writes_out:
            node.draws = vocabulary.draws_of(lists[0], shapes[lists[0]][0])
        else:
            raise NotSummable

    @cached_property
    def prior(self) -> Piece:
        return product([node.density for node in self.priors])

    @cached_property
    def likelihood(self) -> Piece:
        return product([node.whole for node in self.likelihoods])

    @cached_property
    def joint(self) -> Piece:
        if self.written is not None:
            return self.written
        value, margins = self.prior.times(self.likelihood)
        region = Region(self.symbols, margins)
        return Piece(merged(resolved(value, region), region, factors_sums=False), margins)

    def labelled(self, x: sp.Symbol, f: Formula) -> Formula:
        """A formula for x, with its labels in the place of their numbers."""
        if x not in self.symbols.labels:
            return f
        if f.is_number:
            text = self.symbols.labels[x][float(evaluate(f, {}))]
            return sp.Symbol(f"'{text}'" if '"' in text else f'"{text}"')
        if f.is_Symbol:  # a variable whose values are x's
            cases = {value: self.labelled(x, value) for value in self.symbols.values[f]}
            return by_value(f, cases)
        if isinstance(f, Extreme):
            f = Where(*f.branches())
        return f.func(f.args[0], *(self.labelled(x, option) for option in f.args[1:]))
