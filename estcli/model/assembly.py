"""A spec's sections -> a Model, as written or as one hypothesis changes it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from copy import copy
from dataclasses import replace

import numpy as np

from estcli.errors import Invalid, Location
from estcli.graph.expr import Expr, Shape, describe_shape
from estcli.graph.pairs import as_real, split
from estcli.graph.rewrite.stable import past_overflow
from estcli.inference.target import Variable
from estcli.model.labels import Labels
from estcli.model.laws import has_complex_vectors, is_random, labels_of
from estcli.model.levels import Levels
from estcli.model.memo import Memo
from estcli.model.mentions import mentions, named_labels, names_behind, names_using
from estcli.model.model import Model
from estcli.model.observations import fits, read_values
from estcli.model.rows import check_replacement, chosen_data, usage_of
from estcli.model.scope import Declared, Scope
from estcli.model.totals import check_totals
from estcli.spec import syntax
from estcli.spec.data import Data
from estcli.spec.suggestions import Mistakes, each, listed, quote, suggest

AS_WRITTEN = syntax.Hypothesis(None, {}, {})


class Assembler:
    """`earlier` is that of the same spec with other settings, and what those don't touch is taken over from it."""

    data: Data
    labels: Labels
    wording: tuple[object, ...]  # all of the spec but the numbers that a sweep sets
    _all_groups: Data
    _notes_on_where: dict[str, None]
    _is_unobserved = False

    def __init__(self, spec: syntax.Spec, earlier: Assembler | None = None) -> None:
        self.later = _after_the_fit(spec)
        whole, spec = spec, _without(spec, self.later)
        self.spec, self.observed_names = spec, spec.observed_names
        changes = [entry.value for entry in spec.hypotheses.values()]
        self.given_names = {name for change in changes for name in change.given}
        self._labels_by_name: dict[str, list[str]] = {}
        self.levels: dict[str, Levels] = {}  # of each name that has them, in the models built so far
        unseen = (spec.prior, spec.latent, *(c.given for c in changes))
        for laws in (*unseen, spec.likelihood, *(c.likelihood for c in changes)):
            for name, entry in laws.items():
                self._labels_by_name.setdefault(name, []).extend(labels_of(entry.value))
        likelihoods = [
            entry for change in changes for entry in (*spec.likelihood.values(), *change.likelihood.values())
        ]
        self._interleaved = {entry.name for entry in likelihoods if has_complex_vectors(entry.value)}
        self._scopes: dict[Hashable, Scope] = {}
        self._earlier_scopes: dict[Hashable, Scope] = {}
        before = {**earlier.spec.let, **earlier.spec.observation} if earlier else {}
        self._changed = {name for name, x in {**spec.let, **spec.observation}.items() if x is not before.get(name)}
        self.memo: Memo = earlier.memo if earlier else Memo()
        by = tuple(spec.group.labels) if spec.group else ()
        uses = {name: tuple(mentions(x)) for name, x in (*whole.let.items(), *whole.observation.items())}
        self.wording = (uses, by, *(x for key, x in vars(whole).items() if key not in ("let", "observation", "group")))
        usage = self.memo.get("usage", self.wording, lambda: usage_of(whole, by))
        self.labels = Labels(self._named_labels)
        if earlier and earlier.data.usage == usage and self._changed.isdisjoint(names_behind(spec.where, spec.let)):
            self._all_groups, self._notes_on_where = earlier._all_groups, earlier._notes_on_where
            if earlier.spec.group is spec.group:
                self.data, self.labels, self._earlier_scopes = earlier.data, earlier.labels, earlier._scopes
                return
        else:  # other columns or another condition may leave other rows
            self._all_groups, self._notes_on_where = chosen_data(spec, usage, self.labels), dict(self.labels.notes)
            check_replacement(spec, self._all_groups)
        self.labels.notes |= self._notes_on_where
        self.data = self._all_groups.only(spec.group) if spec.group else self._all_groups

    def _named_labels(self) -> Iterator[str]:
        spec = self.spec
        formulas = (spec.prior, spec.latent, spec.likelihood, spec.hypotheses, spec.let, spec.derived, spec.observation)
        return named_labels((formulas, spec.joint, spec.test, spec.risk, spec.where, spec.predict))

    def without_observation(self) -> Assembler:
        """The same spec and data, as if nothing had been seen of the observed variables."""
        other = copy(self)
        other._is_unobserved, other._scopes, other._earlier_scopes = True, {}, {}
        return other

    def samples(self, moments: syntax.Moments) -> Data:
        """The joint draws that stand for `mean` and `cov`."""
        assert moments.samples is not None
        spec = replace(self.spec, data=moments.samples, where=moments.where)
        names = {x.text for x in moments.unknown + moments.observed} | set(names_behind(spec.where, spec.let))
        return chosen_data(spec, spec.data.using(names - set(spec.let)).usage, self.labels)

    @property
    def complex_shapes(self) -> dict[str, Shape]:
        return {name: shape for scope in self._scopes.values() for name, shape in scope.complex_shapes.items()}

    def place(self, key: str) -> Location:
        """Where a section starts, or else the top of the spec."""
        return self.spec.keys[key].location if key in self.spec.keys else Location(self.spec.file, 1, 1)

    def observation(self, name: str) -> syntax.Observation | None:
        """What `observation` gives for a variable, or else the column of its name."""
        if self._is_unobserved:
            return None
        if name in self.spec.observation:
            return self.spec.observation[name].value
        if not self.data.has(name):
            return None
        place = self.spec.likelihood[name].location if name in self.spec.likelihood else self.place("data")
        return syntax.Observation(place, syntax.Name(name, place))

    def scope(self, change: syntax.Hypothesis = AS_WRITTEN, shapes: Mapping[str, Shape] | None = None) -> Scope:
        spec = self.spec
        definitions: dict[str, syntax.Formula | Expr | Declared] = {}
        scope = Scope(self.data, self.labels, definitions)
        scope.steps = spec.steps
        written = {**spec.prior, **spec.latent}
        shaped = {name: x.value for name, x in written.items() if name in spec.latent or x.value.per}
        for name, entry in {**written, **change.given}.items():
            law = _with_entries_of(shaped[name], entry.value) if name in shaped else entry.value
            definitions[name] = Declared(law, entry.location, self._labels(name), is_latent=name in spec.latent)
        if spec.joint:
            for name, place in {**spec.joint.unknown, **spec.joint.observed}.items():
                definitions.setdefault(name, Declared(spec.joint, place.location, _joint_labels(place.value)))
        for name, entry in {**spec.likelihood, **change.likelihood}.items():
            definitions[name] = Declared(entry.value, entry.location, self._labels(name))
        for name in self.observed_names:
            if isinstance(declared := definitions.get(name), Declared):
                shape = (shapes or {}).get(name, ())
                seen = self.observation(name)
                is_summarized = bool(seen and (seen.counts or self.data.files)) and name in self._summarized()
                definitions[name] = replace(
                    declared,
                    is_observed=True,
                    observation=seen,
                    is_summarized=is_summarized,
                    shape=shape,
                    is_interleaved=name in self._interleaved,
                )
        for name, formula in {**spec.let, **spec.derived}.items():
            definitions.setdefault(name, formula.value)
        for name, entry in change.given.items():
            if isinstance(form := entry.value.form, syntax.Formula) and not is_random(entry.value, scope):
                definitions[name] = value = self._fixed_value(name, form)
                if name in shaped or (name in written and written[name].value.size):
                    definitions[name] = Declared(written[name].value, entry.location, value=value)
        if (key := (change, *(shapes or {}).items())) in self._earlier_scopes:
            scope.inherit(self._earlier_scopes[key], self._changed)
        self._scopes[key] = scope
        return scope

    def _fixed_value(self, name: str, form: syntax.Formula) -> syntax.Formula:
        """What `given` sets an unknown to, where a bare word may be one of its labels."""
        if isinstance(form, syntax.Name) and (form.text in self._labels(name) or self._is_case(form)):
            return syntax.Label(form.text, form.location)
        return form

    def _summarized(self) -> set[str]:
        """The names that formulas outside the likelihood use, directly or through `let`."""
        spec = self.spec
        return set(names_behind((spec.prior, spec.latent, spec.derived, spec.predict, spec.test, spec.risk), spec.let))

    def _is_case(self, word: syntax.Name) -> bool:
        """Whether a word is a label that only the keys of some `cases` introduce."""
        forms = [entry.value.form for entry in self.spec.likelihood.values()]
        return any(row.text == word.text for form in forms if isinstance(form, syntax.Cases) for row in form.rows)

    def _labels(self, name: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._labels_by_name.get(name, ())))

    def model(self, scope: Scope) -> Model:
        spec, mistakes = self.spec, Mistakes()
        declared = {name: x for name, x in scope.definitions.items() if isinstance(x, Declared)}
        for name, x in declared.items():
            with mistakes:
                scope.resolve(name, x.location)
                if not x.is_observed and isinstance(x.law, syntax.Law) and not is_random(x.law, scope):
                    raise Invalid(
                        f"`{name}` has no distribution. A fixed value or a formula goes under `let` or `derived`,"
                        " and `flat` is the prior that says nothing."
                        + (" The exponential is `exponential(rate=...)`." if _is_exp(x.law.form) else ""),
                        x.law.location,
                    )
        for name, entry in {**spec.let, **spec.derived}.items():
            with mistakes:
                scope.resolve(name, entry.location)
        with mistakes:
            self.check_observed({name: x.location for name, x in declared.items() if x.is_observed})
        with mistakes:
            each(self._check_reportable, spec.report)
        mistakes.raise_any()

        observed = tuple(scope.variables[name] for name in self.observed_names if name in declared)
        unseen = [
            _before_data(scope, name) for name, x in declared.items() if name in scope.variables and not x.is_observed
        ]
        unknowns = tuple(x for x in unseen if x.name not in spec.latent)
        for name in (*declared, *spec.derived):
            if levels := self.labels.levels(scope.resolve(name, self.place("prior"))):
                self.levels[name] = levels
        model = Model(
            unknowns,
            observed,
            {y.name: scope.observation[y.name] for y in observed if y.name in scope.observation}
            or (None if observed else {}),
            {
                name: past_overflow(as_real(scope.any_numbers(syntax.Name(name, x.location))))
                for name, x in spec.derived.items()
            },
            self.values_of_unknowns(scope, spec.start, "start"),
            next((spec.keys[key].location for key in ("likelihood", "joint", "hypotheses") if key in spec.keys), None),
            scope.memo,
            frozenset(name for name, entry in spec.derived.items() if scope.is_condition(entry.value)),
            latent=tuple(x for x in unseen if x.name in spec.latent),
            report=frozenset(name.text for name in spec.report) or None,
        )
        check_totals(model, scope)
        for clipped in (x for x in unseen if x.distribution.support.atoms):
            raise Invalid(
                f"`{clipped.name}` is partly continuous and partly discrete, as only an observed variable may be."
                " Give it the law that is clipped here, and clip it under `let`.",
                clipped.location,
            )
        if model.latent and any(y.distribution.support.values for y in observed):
            from estcli.model.noise import with_noise_absorbed

            model = with_noise_absorbed(model)
        if spec.joint:
            from estcli.model.joint import with_joint_density

            return with_joint_density(model, scope, spec.joint)
        return model

    def check_observed(self, observed: Mapping[str, object]) -> None:
        """That `observation` covers all the observed variables or none, and nothing else."""
        each(self._check_observable, self.spec.observation.values())
        missing = [name for name in observed if self.observation(name) is None]
        is_data_idle = bool(self.data.files) and not self.data.used
        if missing and (len(missing) < len(observed) or is_data_idle):
            key = "observation" if self.spec.observation or "data" not in self.spec.keys else "data"
            advice = suggest(missing[0], self.data.names)
            if self.data.files:
                advice = f" The data has no such column, only {listed(self.data.names)}.{advice}"
            raise Invalid(f"There is no observation of {listed(missing)}.{advice}", self.place(key))

    def _check_reportable(self, name: syntax.Name) -> None:
        spec = self.spec
        known = [*spec.prior, *(spec.joint.unknown if spec.joint else ()), *spec.latent, *spec.derived]
        known += sorted(self.later)
        if name.text not in known:
            advice = suggest(name.text, known) or f" It may name {listed(known)}."
            raise Invalid(f"`report` names {quote(name.text)}, which is not estimated.{advice}", name.location)

    def _check_observable(self, entry: syntax.Entry[syntax.Observation]) -> None:
        name, observed = entry.name, self.observed_names
        if name in self.spec.prior:
            raise Invalid(f"`{name}` is an unknown, so it can't be observed. Fix it under `let`.", entry.location)
        if name in self.spec.latent:
            raise Invalid(f"`{name}` is latent, so it can't be observed. Move it to `likelihood`.", entry.location)
        if name not in observed:
            others = f" The observed variables are {listed(observed)}. Covariates go under `let`."
            advice = suggest(name, observed) or (others if observed else " The spec has no `likelihood`. Add one.")
            raise Invalid(f"{quote(name)} is observed, but has no likelihood.{advice}", entry.location)

    def values_of_unknowns(
        self, scope: Scope, section: syntax.Section[syntax.Formula], key: str
    ) -> dict[str, np.ndarray]:
        values = {}
        known = {name: x for name, x in scope.variables.items() if name not in self.observed_names}
        for name, entry in section.items():
            if name in self.spec.latent:
                raise Invalid(f"`{name}` is latent and is integrated out, so it has no `{key}`.", entry.location)
            if name not in known:
                if name in self.given_names:
                    continue
                raise Invalid(
                    f"`{key}` names {quote(name)}, which is no unknown.{suggest(name, known)}", entry.location
                )
            x = known[name]
            labels, is_complex = list((x.labels or {}).values()), x.complex_shape is not None
            value = read_values(scope, entry.value, name, labels, f"A value under `{key}`", is_complex)
            levels = self.labels.levels(scope.resolve(name, entry.location))
            if levels and value.ndim == len(x.written_shape) and len(value) == len(levels.texts):
                value = levels.without_reference(value)
            if not fits(value.shape, x.written_shape):
                message = f"`{name}` is {describe_shape(x.written_shape)}, but this is {describe_shape(value.shape)}."
                raise Invalid(message, entry.value.location)
            if not np.isfinite(value).all():
                raise Invalid(f"A value under `{key}` must be finite.", entry.value.location)
            value = np.broadcast_to(value, x.written_shape)
            values[name] = split(value).reshape(x.shape) if is_complex else value
        return values


def _after_the_fit(spec: syntax.Spec) -> set[str]:
    """The predicted names and the formulas that use them, which are no part of the model."""
    if not spec.predict:
        return set()
    later = names_using(spec.predict, {**spec.let, **spec.derived})
    for name, entry in {**spec.prior, **spec.latent, **spec.likelihood}.items():
        if used := sorted(later.intersection(mentions(entry))):
            message = f"`{name}` uses `{used[0]}`, which comes from `predict`. What the data depend on goes under"
            raise Invalid(f"{message} `prior` or `latent`.", entry.location)
    return later


def _without(spec: syntax.Spec, names: set[str]) -> syntax.Spec:
    let, derived = ({name: x for name, x in own.items() if name not in names} for own in (spec.let, spec.derived))
    return replace(spec, let=let, derived=derived) if names else spec


def _with_entries_of(written: syntax.Law, given: syntax.Law) -> syntax.Law:
    """Another distribution for a variable leaves it its entries, unless it states its own."""
    if given is written or given.per or given.size:
        return given
    return replace(given, per=written.per, reference=written.reference, size=written.size)


def _joint_labels(values: object) -> tuple[str, ...]:
    rows = values if isinstance(values, tuple) else ()
    return tuple(row.key.text for row in rows if isinstance(row.key, syntax.Label))


def _before_data(scope: Scope, name: str) -> Variable:
    """An unknown whose prior, if it uses an observed variable, holds the values that were seen."""
    x = scope.variables[name]
    latent = [u for u in x.distribution.names if getattr(scope.definitions.get(u), "is_latent", False)]
    if latent and not getattr(scope.definitions[name], "is_latent", False):
        raise Invalid(
            f"The prior of `{name}` uses the latent {listed(sorted(latent))}. Put both in one section.",
            x.location,
        )
    observed = [y for y in x.distribution.names if getattr(scope.definitions.get(y), "is_observed", False)]
    if not observed:
        return x
    if not scope.observation:
        raise Invalid(f"The prior of `{name}` uses {listed(observed)}, of which there is no observation.", x.location)
    return replace(x, distribution=x.distribution.given({y: scope.observation[y].values for y in observed}))


def _is_exp(form: object) -> bool:
    return isinstance(form, syntax.Call) and form.function == "exp"
