"""Why each method is chosen, under the words by which a result's `method` names it."""

from __future__ import annotations

from estcli.outcome import Outcome

MAXIMA = {}
MEASURES = {}
REASONS = {}


def reasons(command: str, result: Outcome) -> list[str]:
    if result["status"] != "ok":
        return [f"{command}: none gave an answer"]
    return [f"{command}: {result['method']}"]
