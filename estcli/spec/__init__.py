"""A spec's text -> its located syntax, with no name resolved yet.

`reader` is the way in. `nodes` composes the YAML. `sections`, `laws` and `values` declare every key out of the
`kinds`, which both read it and give its JSON Schema. `tokens` and `parser` read formulas, and `syntax` is the result.
`data` reads the `files` when a column is first used. `slips` and `suggestions` word the likely fix for a mistake.
"""
