"""The keys of a spec and of its sections, declared once for the reader and the JSON Schema."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from typing import Any

import numpy as np

from estcli.errors import Invalid
from estcli.spec import syntax
from estcli.spec.data import Data, DataFile
from estcli.spec.kinds import (
    FLAG,
    TEXT,
    Context,
    Fields,
    Keys,
    Kind,
    at_most_one,
    choice,
    converted,
    either,
    exactly_one,
    mapping,
    record,
    section,
    sequence,
)
from estcli.spec.laws import DENSITY, LAW, rows
from estcli.spec.sequences import with_formulas_by_step, with_laws_by_step
from estcli.spec.suggestions import listed, quote, suggest
from estcli.spec.syntax import Entry, Node, Section
from estcli.spec.values import FORMULA, NAME, RANGE

_FORMULAS = section(FORMULA)
_LAWS = with_laws_by_step(LAW)


def _read_file(entry: Entry[Node], context: Context) -> DataFile:
    if not (path := TEXT.read(entry, context).strip()):
        raise Invalid(f"{quote(entry.name)} needs the path of a file.", entry.location)
    path = path.replace("\\", "/").removeprefix("./")
    return DataFile(os.path.join(os.path.dirname(context.file), path), entry.value.location)


def _files(fields: Fields, entry: Entry[Node]) -> tuple[list[DataFile], syntax.Formula | None]:
    files = fields.get("file", [DataFile("", entry.location)])  # the options alone are for data that the call gives
    if "sheet" in fields and "file" in fields:
        from estcli.spec.files.packing import WORKBOOKS, plain_name

        if not any(plain_name(file.path).suffix in WORKBOOKS for file in files):
            raise Invalid("`sheet` goes with an .xlsx workbook.", mapping(entry)["sheet"].location)
    options = {
        "drops_missing": fields.get("missing") == "drop",
        "keeps_gaps": fields.get("missing") == "unobserved",
        "decimal": fields.get("decimal"),
        "may_have_totals": fields.get("totals") != "none",
        "has_exact_labels": fields.get("labels") == "exact",
        "sheet": fields.get("sheet"),
    }
    return [replace(file, **options) for file in files], fields.get("where")


def _data(
    parts: tuple[tuple[list[DataFile], syntax.Formula | None], ...], _: Entry[Node]
) -> tuple[Data, tuple[syntax.Formula, ...]]:
    """The files, and the conditions on their rows."""
    return Data(tuple(file for files, _ in parts for file in files)), tuple(where for _, where in parts if where)


def _array(fields: Fields, entry: Entry[Node]) -> syntax.Array:
    file: DataFile = fields["file"]
    values, location = file.bare_array(fields.get("decimal"), fields.get("columns")), file.location or entry.location
    return syntax.Array(
        values.astype(np.result_type(values, float), copy=False), location, lambda _: location, values.dtype == bool
    )


def _read_width(entry: Entry[Node], context: Context) -> int:
    text = TEXT.read(entry, context)
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise Invalid("`columns` is a whole number, such as 1.", entry.value.location)
    return int(text)


_FILE = Kind(_read_file, {"type": "string"})
_DECIMAL = (choice(".", ","), "The decimal mark, where the numbers themselves don't show it.")
_LONG_DATA = record(
    {
        "file": (sequence(_FILE), "A path, relative to the spec, or a list of them."),
        "sheet": (TEXT, "The sheet of a workbook, where several hold data."),
        "missing": (
            choice("drop", "unobserved", "error"),
            "drop: leave out the rows with a gap in a column that is used. unobserved: a gap is a reading not made.",
        ),
        "decimal": _DECIMAL,
        "where": (FORMULA, 'Only the rows where this holds, such as lot == "A" and t > 0.'),
        "totals": (choice("none"), "none: a last row that looks like a total is data."),
        "labels": (choice("exact"), "exact: labels that differ only in case or punctuation are different."),
    },
    _files,
    hint="Values written in the spec go under `observation` or `let`.",
)
_DATA = converted(sequence(either(converted(_FILE, lambda file, _: ([file], None)), _LONG_DATA)), _data)
_ARRAY_FILE = record(
    {
        "file": (_FILE, "A bare array of numbers: text, or a file that holds one array."),
        "decimal": _DECIMAL,
        "columns": (Kind(_read_width, {"type": "integer"}), "How many numbers a line holds, if 1,204.5 leaves doubt."),
    },
    _array,
    required=["file"],
)


def _observation(fields: Fields, entry: Entry[Node]) -> syntax.Observation:
    for end in ("at_least", "at_most"):
        for exact in ("values", "right_censored", "left_censored"):
            at_most_one(entry, [end, exact])
    if not fields.keys() & {"values", "at_least", "at_most"}:
        raise Invalid(f"{quote(entry.name)} needs `values`, or `at_least` and `at_most`.", entry.location)
    return syntax.Observation(entry.value.location, **fields)


_OBSERVATION = either(
    converted(FORMULA, lambda values, entry: syntax.Observation(entry.value.location, values)),
    record(
        {
            "values": (FORMULA, "What was seen."),
            "counts": (FORMULA, "How many times each entry was seen."),
            "right_censored": (FORMULA, "1 where the variable is only known to be above the value."),
            "left_censored": (FORMULA, "1 where the variable is only known to be at most the value."),
            "at_least": (FORMULA, "The lower ends of the intervals that were seen."),
            "at_most": (FORMULA, "The upper ends of the intervals that were seen."),
        },
        _observation,
        hint="Name a file under `data`, or under `let` as {file: PATH}.",
    ),
)


def _read_axis(entry: Entry[Node], context: Context) -> tuple[syntax.Row[None], ...]:
    value = Kind(lambda item, context: Entry(TEXT.read(item, context), None, item.location), {})
    return rows(sequence(value).read(entry, context), context)


def _joint(variable: Kind[Any]) -> Kind[syntax.JointDensity | syntax.JointTable]:
    keys: Keys = {
        "unknown": (section(variable), "Each unknown's range, or with a table its values."),
        "observed": (section(variable), "Each observed variable's range, or with a table its values."),
        **dict.fromkeys(["pdf", "logpdf", "pmf", "logpmf"], (DENSITY, "A formula of all the variables.")),
        "table": (FORMULA, "Probabilities, with an axis for each variable, unknown first."),
        "normalize": (FLAG, "Find the constant that makes the total 1."),
    }
    return record(keys, _build_joint, required=["unknown", "observed"])


def _build_joint(fields: Fields, entry: Entry[Node]) -> syntax.JointDensity | syntax.JointTable:
    form = exactly_one(entry, ["pdf", "logpdf", "pmf", "logpmf", "table"])
    for side in ("unknown", "observed"):
        if not fields[side]:
            raise Invalid(f"`{side}` needs at least one variable.", mapping(entry)[side].location)
    build = syntax.JointTable if form == "table" else syntax.JointDensity
    return build(fields["unknown"], fields["observed"], fields[form], fields.get("normalize", False), entry.location)


_JOINT_DENSITY, _JOINT_TABLE = _joint(RANGE), _joint(Kind(_read_axis, {"type": "array"}))
_JOINT = Kind(
    lambda entry, context: (_JOINT_TABLE if "table" in mapping(entry) else _JOINT_DENSITY).read(entry, context),
    _JOINT_TABLE.schema,
)


def _moments(fields: Fields, entry: Entry[Node]) -> syntax.Moments:
    exactly_one(entry, ["cov", "samples"])
    exactly_one(entry, ["mean", "samples"])
    variables = (*fields["unknown"], *fields["observed"])
    names, mean = [variable.text for variable in variables], fields.get("mean", {})
    for position, variable in enumerate(variables):
        if variable.text in names[:position]:
            raise Invalid(f"{quote(variable.text)} is listed twice.", variable.location)
    for name in mean:
        if name not in names:
            raise Invalid(f"{quote(name)} is neither unknown nor observed.{suggest(name, names)}", mean[name].location)
    if "mean" in fields and (lacking := [name for name in names if name not in mean]):
        raise Invalid(f"`mean` lacks {listed(lacking)}.", mapping(entry)["mean"].location)
    samples, where = fields.get("samples", (None, ()))
    return syntax.Moments(
        fields["unknown"], fields["observed"], mean, fields.get("cov"), samples, entry.location, where
    )


_MOMENTS = record(
    {
        "unknown": (sequence(NAME), "The names of the unknowns."),
        "observed": (sequence(NAME), "The names of the observed variables."),
        "mean": (_FORMULAS, "Each variable's mean. A vector has a list."),
        "cov": (FORMULA, "The covariance matrix: unknown first, then observed."),
        "samples": (_DATA, "A data file of joint draws, in place of mean and cov."),
    },
    _moments,
    required=["unknown", "observed"],
)
_HYPOTHESIS = record(
    {
        "probability": (FORMULA, "The hypothesis's prior probability."),
        "given": (_LAWS, "Unknown or latent variable: a number, a formula of other unknowns, or a distribution."),
        "likelihood": (_LAWS, "Entries that replace those of the spec's likelihood."),
    },
    lambda fields, _: syntax.Hypothesis(
        fields.get("probability"), fields.get("given", {}), fields.get("likelihood", {})
    ),
    hint="Unknowns are set under `given`, as in {given: {a: 0}}.",
)
_COSTS = record(
    {
        "false_alarm": (FORMULA, "The cost of saying the second hypothesis when the first is true."),
        "miss": (FORMULA, "The cost of saying the first hypothesis when the second is true."),
    },
    lambda fields, entry: syntax.Costs(**fields, location=entry.value.location),
    required=["false_alarm", "miss"],
)


def _test(fields: Fields, entry: Entry[Node]) -> syntax.Test:
    if fields.get("rule") in _SEQUENTIAL_KEYS:
        return _sequential_test(fields, entry)
    for key, rule in (("beta", "sequential"), ("run_length", "cusum")):
        if key in fields:
            raise Invalid(f"`{key}` goes with `rule: {rule}`.", mapping(entry)[key].location)
    at_most_one(entry, ["rule", "threshold", "alpha"])
    at_most_one(entry, ["costs", "threshold", "alpha", *([] if fields.get("rule") == "minimax" else ["rule"])])
    if "statistic" in fields and fields.keys() & {"rule", "costs"}:
        raise Invalid("`statistic` goes with `alpha` or `threshold`.", mapping(entry)["statistic"].location)
    return syntax.Test(entry.location, **fields)


_SEQUENTIAL_KEYS = {"sequential": (["threshold"], ["alpha", "beta"]), "cusum": (["threshold"], ["run_length"])}


def _sequential_test(fields: Fields, entry: Entry[Node]) -> syntax.Test:
    ways = _SEQUENTIAL_KEYS[fields["rule"]]
    if sorted(fields.keys() - {"rule"}) not in ways:
        choices = ", or ".join(map(listed, ways))
        raise Invalid(f"`rule: {fields['rule']}` takes {choices}, and nothing else.", entry.location)
    return syntax.Test(entry.location, **fields)


_TEST = record(
    {
        "rule": (choice("ml", "map", "minimax", "aic", "bic", "sequential", "cusum"), "How the threshold is set."),
        "threshold": (FORMULA, "Say the second hypothesis where the ratio exceeds this. Sequential: [low, high]."),
        "alpha": (FORMULA, "The false-alarm probability of a Neyman-Pearson or a sequential test."),
        "beta": (FORMULA, "The probability of a miss in a sequential test."),
        "run_length": (FORMULA, "The mean number of draws to a CUSUM's false alarm."),
        "costs": (either(FORMULA, _COSTS), "The costs of the two errors, or a matrix costs[said][true]."),
        "composite": (choice("maximize", "integrate"), "What to do with the unknowns that a hypothesis leaves free."),
        "statistic": (FORMULA, "A formula of the observed variables that stands in for the ratio."),
        "at": (_FORMULAS, "The true value of each free unknown, at which a generalised test has its power."),
    },
    _test,
)
_BUILT_IN = ("map", "ml", "mmse", "lmmse")


def _estimator(formulas: Section[Any], entry: Entry[Node]) -> Section[Any] | None:
    if formulas and entry.name in _BUILT_IN:
        raise Invalid(f"`{entry.name}` is built in. Give your own estimator another name.", entry.location)
    if not formulas and entry.name not in _BUILT_IN:
        advice = suggest(entry.name, _BUILT_IN) or " Give it a formula for each unknown, as in {theta: 2*mean(y)}."
        raise Invalid(f"{quote(entry.name)} is none of {listed(_BUILT_IN)}.{advice}", entry.location)
    return formulas or None


_ESTIMATORS = either(
    converted(
        sequence(choice(*_BUILT_IN)), lambda names, key: {name: Entry(name, None, key.location) for name in names}
    ),
    section(converted(_FORMULAS, _estimator), are_names=False),
)
_RISK = record(
    {
        "at": (_FORMULAS, "The true value of each unknown. Without it, risk is averaged over the prior."),
        "estimators": (_ESTIMATORS, "map, ml, mmse, lmmse, or one's own: a formula for each unknown."),
    },
    lambda fields, entry: syntax.Risk(fields.get("at", {}), fields.get("estimators", {}), entry.location),
)
_LIKE = record(
    {
        "like": (NAME, "The observed variable whose distribution it has."),
        "at": (_FORMULAS, "Other values for the names that this distribution uses."),
    },
    lambda fields, entry: syntax.Like(fields["like"].text, fields.get("at", {}), fields["like"].location),
    required=["like"],
)


def _read_prediction(entry: Entry[Node], context: Context) -> syntax.Law | syntax.Like:
    is_like = isinstance(entry.value.value, dict) and entry.value.value.keys() & {"like", "at"}
    return _LIKE.read(entry, context) if is_like else LAW.read(entry, context)


_PREDICTION = Kind(_read_prediction, {"anyOf": [_LIKE.schema, LAW.schema]})
_EXPECT = Kind(lambda entry, _: entry.value if mapping(entry) else None, {"type": ["object", "null"]})

# Sections that declare labels come before those that use them.
SPEC_KEYS: Keys = {
    "title": (TEXT, "What the problem is."),
    "source": (TEXT, "Where the problem or its expected values come from."),
    "data": (_DATA, "Files whose columns become names."),
    "prior": (_LAWS, "Each unknown's distribution."),
    "latent": (_LAWS, "Variables that are always integrated out, such as random effects and hidden states."),
    "likelihood": (_LAWS, "Each observed variable's distribution."),
    "joint": (_JOINT, "A joint distribution, in place of prior and likelihood."),
    "moments": (_MOMENTS, "Means and covariances, in place of prior and likelihood. Enough for lmmse alone."),
    "hypotheses": (section(_HYPOTHESIS, are_names=False), "The hypotheses of a test, the null first."),
    "observation": (section(_OBSERVATION), "What was seen of each observed variable."),
    "let": (with_formulas_by_step(either(FORMULA, _ARRAY_FILE)), "Names for numbers, lists, matrices and formulas."),
    "symbols": (sequence(NAME), "The `let` constants that derive keeps as letters."),
    "derived": (with_formulas_by_step(FORMULA), "Formulas of the unknowns that are estimated and reported too."),
    "predict": (section(_PREDICTION), "Variables not yet seen: each a distribution, or {like: y, at: {x: 3}}."),
    "report": (sequence(NAME), "Only these names are estimated. Under mmse and lmmse, a latent variable may be one."),
    "start": (_FORMULAS, "Starting values for the unknowns. A hint only."),
    "level": (FORMULA, "The level of intervals, such as 0.9."),
    "side": (choice("lower", "upper"), "Makes the intervals one-sided bounds."),
    "steps": (FORMULA, "The length of the lists that are defined as x[0] and x[k]. By default, the rows observed."),
    "filtered": (FLAG, "Under mmse and lmmse, estimate each step from only the readings up to it."),
    "intervals": (choice("exact", "profile"), "profile: ml gives profile intervals even where exact ones exist."),
    "goodness": (FLAG, "ml tests how well its fit agrees with the data."),
    "test": (_TEST, "The decision rule for lrt."),
    "risk": (_RISK, "What risk compares, and where."),
    "expect": (_EXPECT, "Expected results for check, by command."),
}
