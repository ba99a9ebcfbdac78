"""Covering a range with cells on which the expression is known well enough.

`scan` is the first look: `anchors` (with `curved`) chooses origins, `grid` the distances from them, and `reach` how
far the values go before `rounding` takes over; `ends` infers the rest. `subdivision` then splits `cells` until an
`enclosure` settles each. A short discrete range is simply `listed`.
"""
