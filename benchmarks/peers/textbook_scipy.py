"""MAP and posterior mean: prior 2x on [0, 1], y ~ geometric(x), y = 3."""

import json

from scipy import integrate, optimize, stats


def joint(x):
    return 2 * x * stats.geom.pmf(3, x)


mode = optimize.minimize_scalar(lambda x: -joint(x), bounds=(0, 1), method="bounded").x
mean = integrate.quad(lambda x: x * joint(x), 0, 1)[0] / integrate.quad(joint, 0, 1)[0]
print(json.dumps({"map": mode, "mean": mean}))
