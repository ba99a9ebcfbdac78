"""Answers for short chains by methods that use no recursion: one joint normal law, or a list of every path."""

import itertools

import numpy as np
from scipy import linalg, stats


class JointNormal:
    """x[k] = F x[k-1] + c + N(0, Q) from N(m, P), read as y[k] = H x[k] + N(0, R). A NaN in y wasn't read."""

    def __init__(self, y, *, F, Q, H, R, m, P, c=0.0):
        y = np.reshape(y, (len(y), -1))
        F, Q, H, R, P = map(np.atleast_2d, (F, Q, H, R, P))
        self.steps, size = len(y), len(F)
        effects = np.linalg.inv(np.eye(self.steps * size) - np.kron(np.eye(self.steps, k=-1), F))
        self.mean = effects @ np.vstack([m, np.broadcast_to(c, (self.steps - 1, size))]).ravel()
        self.cov = effects @ linalg.block_diag(P, *[Q] * (self.steps - 1)) @ effects.T
        seen = np.isfinite(y.ravel())
        self.y, self.at = y.ravel()[seen], np.repeat(np.arange(self.steps), y.shape[1])[seen]
        self.H, self.R = np.kron(np.eye(self.steps), H)[seen], np.kron(np.eye(self.steps), R)[np.ix_(seen, seen)]

    def given(self, last=np.inf):
        """The mean and covariance of all the states, given the readings up to this step."""
        used = self.at <= last
        H = self.H[used]
        gain = np.linalg.solve(H @ self.cov @ H.T + self.R[np.ix_(used, used)], H @ self.cov).T
        return self.mean + gain @ (self.y[used] - H @ self.mean), self.cov - gain @ H @ self.cov

    def smoothed(self, last=np.inf):
        """[step, component]: the means and the sd."""
        mean, cov = self.given(last)
        return mean.reshape(self.steps, -1), np.sqrt(np.abs(cov.diagonal())).reshape(self.steps, -1)

    def filtered(self):
        return tuple(np.array([self.smoothed(k)[i][k] for k in range(self.steps)]) for i in (0, 1))

    def log_evidence(self):
        return stats.multivariate_normal(self.H @ self.mean, self.H @ self.cov @ self.H.T + self.R).logpdf(self.y)


def every_path(values, steps):
    """[path, step]"""
    return np.array([*itertools.product(values, repeat=steps)])


def log_markov(paths, first, moves):
    with np.errstate(divide="ignore"):
        return np.log(first)[paths[:, 0]] + np.log(moves)[paths[:, :-1], paths[:, 1:]].sum(1)


def weights_of(log_weights):
    """The paths' probabilities, and the log of their total weight."""
    total = np.logaddexp.reduce(log_weights)
    return np.exp(log_weights - total), total
