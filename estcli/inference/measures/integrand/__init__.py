"""What is left to integrate numerically: `density.Integrand`, a log density over free coordinates.

`linear` integrates out the linear Gaussian unknowns, with the graph operations in `stacking`. `pieces` cuts supports
at walls and kinks, and `centring` changes coordinates to remove funnels and heavy tails.
"""
