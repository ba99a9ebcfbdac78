"""A spec's formulas with some of its `let` names left as variables of the graph, and formulas outside any spec."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from estcli.errors import Location
from estcli.graph.expr import Expr, Shape, variable
from estcli.inference.target import Variable
from estcli.model.assembly import AS_WRITTEN, Assembler
from estcli.model.labels import Labels
from estcli.model.scope import Declared, Scope
from estcli.spec import syntax
from estcli.spec.data import Data
from estcli.spec.parser import parse_formula


class Lettered:
    """The model, or one hypothesis of it, with nothing observed. `shapes` are those of the letters and the variables.

    It is not checked to be a probability model, since that needs numbers.
    """

    def __init__(
        self, assembler: Assembler, shapes: Mapping[str, Shape], change: syntax.Hypothesis = AS_WRITTEN
    ) -> None:
        self.spec, self._scope = assembler.spec, assembler.scope(change)
        definitions = dict(self._scope.definitions)
        for name, definition in definitions.items():
            if isinstance(definition, Declared) and not isinstance(definition.law, syntax.JointDensity):
                law = replace(definition.law, size=None) if isinstance(definition.law, syntax.Law) else definition.law
                definitions[name] = replace(definition, law=law, observation=None, shape=shapes.get(name, ()))
            elif isinstance(definition, Declared):
                definitions[name] = variable(name)
            elif name in shapes and name in self.spec.let and name not in change.given:
                definitions[name] = variable(name, shapes[name])
        self._scope.definitions = definitions

    def numbers(self, formula: syntax.Formula) -> Expr:
        return self._scope.numbers(formula)

    def variable(self, name: str) -> Variable:
        self._scope.resolve(name, Location(self.spec.file))
        return self._scope.variables[name]


class FreeFormula:
    """Text in the spec's language, whose names are variables of these shapes, and perhaps take these labels."""

    def __init__(
        self,
        text: str,
        shapes: Mapping[str, Shape],
        labels: Mapping[str, list[str]] | None = None,
        location: Location | None = None,
    ) -> None:
        self.labels = Labels()
        names = {name: variable(name, shape) for name, shape in shapes.items()}
        for name, texts in (labels or {}).items():
            self.labels.mark(names[name], texts)
        self.expr = Scope(Data(), self.labels, names).compile(parse_formula(text, location or Location("formula")))
