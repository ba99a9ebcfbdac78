"""Seeded random models of one unknown, each with answers worked out apart from estcli.

    python tests/univariate/random_models.py FIRST COUNT

solves so many of them through the whole stack, prints each miss, and counts the outcomes.
"""

import math
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import yaml
from composed_models import composed, lattice
from exact_models import CONJUGATE_PAIRS, Near, low_spike, planted_spike, power_tail

from estcli.options import Options
from estcli.run import Runner
from estcli.spec.reader import read_spec

KINDS = (*CONJUGATE_PAIRS, planted_spike, planted_spike, low_spike, power_tail, lattice, *[composed] * 5)


def misses(outcome, wanted):
    """How an outcome differs from what is wanted: a reason for having no answer, or field -> Near, test or value."""
    if isinstance(wanted, str):
        return [] if outcome.get("reason") == wanted else [f"{outcome['status']}, and not {wanted}"]
    if outcome["status"] != "ok":
        return [f"{outcome['status']}: {outcome['message']}"]
    fields = outcome | outcome["estimates"]["x"]
    found = []
    for name, want in wanted.items():
        got = fields.get(name)
        if isinstance(want, Near):
            got = math.nan if got is None else float(got)
            allowed = want.slack + (fields["error"] if name == "value" else 0)
            if not (got == want.value or abs(got - want.value) <= allowed):
                found.append(f"{name} is {got!r}, and not {want.value!r} within {allowed:.1e}")
            if name == "value" and fields["error"] > want.most_error:
                found.append(f"the error is {fields['error']:.1e}, and not within {want.most_error:.1e}")
        elif not (want(fields) if callable(want) else got == want):
            found.append(f"{name} fails: {got!r} at {fields['value']!r}")
    return found


def solve(seed, folder):
    """The spec of one model, and for each command its status and misses."""
    rng = np.random.default_rng(seed)
    with np.errstate(all="ignore"):
        spec, wanted = KINDS[seed % len(KINDS)](rng)
        path = Path(folder) / "model.yaml"
        path.write_text(text := yaml.safe_dump(spec, default_flow_style=None, width=10_000))
        runner = Runner(read_spec(str(path)))
        outcomes = {command: runner.run(command, Options()) for command in wanted}
        return text, {command: (own["status"], misses(own, wanted[command])) for command, own in outcomes.items()}


def main(first, count):
    tally = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first, first + count):
            text, results = solve(seed, folder)
            tally["models"] += 1
            for command, (status, found) in results.items():
                tally[f"missed, {status}" if found else "right"] += 1
                if found:
                    print(f"seed {seed} {command}: " + "; ".join(found))
            if any(found for _, found in results.values()):
                print(text)
    print(dict(tally))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
