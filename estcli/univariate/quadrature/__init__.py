"""From sampled cells to integrals and sums.

A `survey` keeps the cells that matter by their `mass_bounds`, and gathers them into `stretches`. `panels` applies one
rule to each, and `refinement` splits the rough ones. On the finished panels, `cumulative` gives quantiles, `levels`
HPD regions, and `means` other expectations.
"""
