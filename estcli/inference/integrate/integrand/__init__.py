"""What is left to integrate numerically: `density.Integrand`, a log density over free coordinates.

`linear` integrates out the linear Gaussian unknowns, `entrywise` or by the QR in `stacking`, and gives their
`conditional` law. `pieces` cuts supports at walls and kinks, and `centring` removes funnels and heavy tails.
"""
