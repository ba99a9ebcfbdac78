"""What a spec takes from its data: which columns, in what roles, and which rows."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from estcli.errors import Invalid
from estcli.model.labels import Labels
from estcli.model.mentions import mentions, names_behind
from estcli.model.scope import Scope, names_column
from estcli.spec import syntax
from estcli.spec.data import Data, Usage


def usage_of(spec: syntax.Spec, by: Collection[str] = ()) -> Usage:
    """`by` are the columns that part the rows into groups. They stand beside all the others."""
    if not spec.data.files:
        return Usage()
    observed, unseen = spec.observed_names, {**spec.prior, **spec.latent}
    given = [name for entry in spec.hypotheses.values() for name in entry.value.given]
    formulas = (spec.prior, spec.latent, spec.likelihood, spec.joint, spec.hypotheses, spec.let, spec.derived)
    requests = (spec.steps, spec.start, spec.test, spec.risk, spec.predict)
    names = set(mentions((formulas, requests))) - {*unseen, *spec.let, *spec.derived, *spec.predict, *observed, *given}
    names |= set(mentions((formulas, requests, spec.observation, spec.where), headers_only=True))
    names |= set(mentions((spec.observation, spec.where))) - set(spec.let)
    names |= {name for name, entry in spec.let.items() if name in mentions(entry)}
    names |= set(by)
    unstated = set(observed) - set(spec.observation)
    seen = [entry.value for entry in spec.observation.values()]
    return Usage(
        tuple(sorted(name for name in names | unstated if names_column(spec.data, name))),
        frozenset(unstated | _whole_columns([observation.values for observation in seen])),
        frozenset(_whole_columns([end for observation in seen for end in (observation.at_least, observation.at_most)])),
        None if by else tuple(_used_together(spec)),
    )


def _whole_columns(formulas: list[syntax.Formula | None]) -> set[str]:
    whole = [x for x in formulas if isinstance(x, syntax.Name) or getattr(x, "function", "") == "column"]
    return set(mentions(tuple(whole)))


def _used_together(spec: syntax.Spec) -> Iterator[frozenset[str]]:
    """The names that meet in one variable or formula, entry by entry. An unknown with a `size` has entries too."""
    laws = [*spec.likelihood.items(), *(x for h in spec.hypotheses.values() for x in h.value.likelihood.items())]
    parts: list[object] = [(syntax.Name(name, law.location), law, spec.observation.get(name)) for name, law in laws]
    unseen = {**spec.prior, **spec.latent}
    parts += [(syntax.Name(name, law.location), law) for name, law in unseen.items()]
    parts += [
        *spec.derived.values(),
        *spec.where,
        spec.test,
        (spec.joint, spec.observation if spec.joint else ()),
    ]
    lists = {name for name, law in unseen.items() if law.value.size} | set(spec.observed_names)
    for part in parts:
        yield frozenset(name for name in names_behind(part, spec.let) if name in lists or spec.data.has(name))
    if spec.joint:
        yield frozenset(spec.observed_names)


def chosen_data(spec: syntax.Spec, usage: Usage, labels: Labels) -> Data:
    """The data, with only the rows for which each `where` holds."""
    data = Data(spec.data.files, usage)
    let = {name: entry.value for name, entry in spec.let.items()}
    for condition in spec.where:
        names = [name for name in names_behind(condition, let) if name in usage.names]
        view = data.judged_by(names)
        scope = Scope(view, labels, let)
        holds = scope.fixed(condition, "`where`")
        lengths = {view.length(name) for name in names}
        if not scope.is_condition(condition) or holds.ndim != 1 or len(holds) not in lengths:
            message = '`where` is a condition on each row of the data, such as `lot == "A" and t > 0`.'
            raise Invalid(message, condition.location)
        if not holds.any():
            raise Invalid(" ".join(["`where` holds for no row.", *labels.notes]), condition.location)
        data = data.keeping(view, next(name for name in names if view.length(name) == len(holds)), holds == 1)
    return data


def check_replacement(spec: syntax.Spec, data: Data) -> None:
    """That a file given for one run is what gets solved."""
    if not data.files or data.files[0].location is not None:
        return
    for name, entry in spec.observation.items():
        is_inline = set(names_behind(entry, spec.let)).isdisjoint(data.used)
        if is_inline and entry.location.file == spec.file and (data.has(name) or not data.used):
            raise Invalid(
                f"`--data` would be ignored, since the spec itself gives the observation of `{name}`. Remove this entry"
                f" to observe the column `{name}`, or name another column here.",
                entry.location,
            )
