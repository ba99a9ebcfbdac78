"""Data files, as people save them, to columns of numbers or labels.

`formats` chooses between named `arrays`, those of other programs' `binary` files, and a text `table`, which the sheets
of `workbooks` become too. `packing` limits what any of them may unpack. A table's text parts into `records`, of which
`layout` finds the separator and the header, and `body` reads the rows, most quickly where they are short `decimals`.
`summaries` finds totals, and `columns` converts the `cells`.

One rule decides every doubt: a row that could be data is never left out, and what can be read in two ways is refused
with its line.
"""
