"""The exact law of a sum of independent terms, by inverting its transform through the saddle point.

A sum is made of `terms`, which are `scalar_terms` or `quadratic`. Its `law` counts infinite terms apart and asks for a
`tail` on either side. That finds the `saddle` point, has the terms `tilted` to it, and sums them by Fourier
`inversion`, or lists their `atoms`.
"""
