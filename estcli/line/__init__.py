"""Maxima, integrals, sums and signs of an expression along one scalar variable, for many problems at once.

The modules at this level are the interface. Under them, `forms` prepares the expression, `sampling` surveys its
range, and `climbing` and `quadrature` turn that survey into maxima and into integrals.
"""
