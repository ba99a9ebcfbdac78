"""Maxima, integrals, sums and signs of an expression along one scalar variable, over a `span`.

For one problem in full, use `maximum` and `mass`. For a batch, use `peaks`, `integrals`, `cumulative` and `signs`.
`alike` gives a batch the full proof, and `nodes` makes an integral part of a formula.

Under them, `forms` prepares the expression, `sampling` cuts its range into cells and bounds it on each, and `search`
and `quadrature` turn those cells into maxima and into integrals.
"""
