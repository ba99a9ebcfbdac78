"""`missing: unobserved`: a gap in an observed column is a reading that wasn't made, and its row keeps its place."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from estcli.distributions.base import Distribution
from estcli.distributions.complex_laws import ComplexSequence
from estcli.distributions.stepwise import Stepwise
from estcli.errors import Invalid
from estcli.model.mentions import mentions
from estcli.model.model import Observed
from estcli.model.observations import ObservationReader
from estcli.model.sequences.step import is_entrywise
from estcli.spec import syntax
from estcli.spec.data import Data
from estcli.spec.suggestions import listed


def read_with_gaps(
    data: Data, reader_of: Callable[[Data], ObservationReader], observation: syntax.Observation, users: Collection[str]
) -> tuple[Distribution, Observed]:
    """A reading stands in each gap, and is counted 0 times. `users` are the names that use the variable."""
    gaps = {name: found for name in mentions(observation.values) if (found := data.unobserved(name)) is not None}
    reader = reader_of(data.filled(gaps))
    name, law = reader.name, reader.distribution
    if users or (isinstance(law, Stepwise) and law.uses_itself):
        raise Invalid(
            f"`{name}` has gaps, but {listed(sorted(users) or [name])} uses its values. Put the whole sequence under"
            f" `latent`, as `x`, and observe it with `{name}: x`.",
            observation.location,
        )
    assert observation.values is not None
    parts = [x for x in syntax.walk(observation.values) if isinstance(x, syntax.Call | syntax.Index | syntax.Listing)]
    seen, is_seen = reader.read(observation, False), ~np.any(list(gaps.values()), 0)
    is_plain = all(is_entrywise(x) or getattr(x, "function", "") == "column" for x in parts)
    is_joint = isinstance(law, ComplexSequence) or (law.event_shape and not law.is_sequence)
    if not is_plain or is_seen.shape != seen.values.shape or is_joint:
        raise Invalid(
            f"With gaps in {listed(gaps)}, each row must be a reading of its own: observe a column, or a function of"
            " it such as its `log`, as a variable with a scalar distribution.",
            observation.location,
        )
    if isinstance(law, Stepwise):
        return law.seen_at(is_seen), seen
    seen = replace(seen, counts=is_seen * (1.0 if seen.counts is None else seen.counts))
    if law.shape:
        return law, seen
    return law, replace(seen, **{name: x[is_seen] for name, x in vars(seen).items() if x is not None})
