"""`--explain`: a `description` of the model, and the `computation` that was made of it, in the spec's `notation`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from estcli.outcome import Outcome
from estcli.solvers.explain.computation import computed_lines, method_lines
from estcli.solvers.explain.description import hypothesis_lines, model_lines, observation_line

if TYPE_CHECKING:
    from estcli.model.build import Problem


def explain(problem: Problem, command: str, outcome: Outcome) -> dict[str, list[str]]:
    """Heading -> lines."""
    results = outcome["results"] if command == "solve" else {command: outcome}
    results = {name: result for name, result in results.items() if result.get("applies", True)}
    spec, model = problem.spec, None
    has_test = "lrt" in results or command == "derive"
    if spec.hypotheses and has_test:
        model = problem.hypotheses[-1].model
    elif not spec.moments:
        model = problem.model
    sections = {
        "Model": list(model_lines(problem, model)),
        "Hypotheses": list(hypothesis_lines(spec)) if has_test else [],
    }
    if command == "derive":
        sections |= outcome.get("sheet", {}).get("explained", {})
    else:
        sections["Observation"] = [observation_line(y, model) for y in model.observed] if model else []
        sections["Computed"] = [
            line for name in results for line in computed_lines(name, problem, model, results[name])
        ]
    sections["Method"] = [line for name, result in results.items() for line in method_lines(name, result)]
    return {heading: lines for heading, lines in sections.items() if lines}
