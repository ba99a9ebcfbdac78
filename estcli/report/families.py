"""The pages of `estcli distributions`, from the families' own definitions."""

from __future__ import annotations

import inspect
from collections.abc import Iterator

from estcli.distributions.catalogue import FAMILIES, suggest_family
from estcli.errors import Invalid
from estcli.model.functions import FUNCTIONS
from estcli.report.layout import MARGIN, Block, Line, facts
from estcli.spec.suggestions import quote


def list_blocks() -> Iterator[Block]:
    yield from facts((family.signature(), family.support_text) for family in FAMILIES.values())[1:]
    yield Line()
    yield Line("Books disagree on a parameter written with |, so give it by name, as in sd=2.")
    yield Line("scipy.NAME(...) is any univariate distribution of scipy.stats.")
    yield Line("For more: estcli distributions NAME")
    yield Line()
    yield Line(" ".join(sorted(FUNCTIONS, key=str.casefold)), label="Functions: ")


def family_blocks(name: str) -> Iterator[Block]:
    if (family := FAMILIES.get(name)) is None:
        advice = f"Did you mean `{near}`?" if (near := suggest_family(name)) else "`estcli distributions` lists them."
        raise Invalid(f"There is no family {quote(name)}. {advice}")
    yield Line(family.signature(), "bold")
    yield Line(" ".join((inspect.getdoc(family) or "").partition("\n\n")[0].split()), label=MARGIN)
    yield from facts(
        (spelt, spelling.domain.words + ("" if parameter.default is None else f" ({parameter.default:g} by default)"))
        for parameter in family.parameters.values()
        for spelt, spelling in parameter.spellings.items()
    )
    yield from facts([("support", family.support_text), ("density", family.density_text)])
