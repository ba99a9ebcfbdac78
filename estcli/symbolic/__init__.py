"""The algebra behind `estcli derive`. Only this package imports SymPy, and nothing here is shown until it is checked.

`translation` turns the graph into SymPy's expressions, with the few `functions` of our own. `laws` does so for a
distribution, `draws` sums many draws into their statistics, and `model` holds a whole spec. `estimators`, `linear` and
`decisions` state what is asked of it, through `expectations`, `integrals` (which end in `closed_forms` and `series`)
and `maxima`. Those factor `polynomials`, find `roots`, ask `regions` for signs, and split `piecewise` formulas into
cells. `products` and `simplify` find a formula's shortest form, `notation` writes it, and `working` holds it with its
steps. `budget` ends a long search.
"""
