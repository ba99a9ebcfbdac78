"""The special functions of the spec language. The modules here also hold those that densities are made of."""

from estcli.graph.special.bessel import bessel_i
from estcli.graph.special.gamma import choose, factorial, lgamma
from estcli.graph.special.normal import Phi, Phi_inv, Q, Q_inv, erf, erfc

__all__ = ["Phi", "Phi_inv", "Q", "Q_inv", "bessel_i", "choose", "erf", "erfc", "factorial", "lgamma"]
