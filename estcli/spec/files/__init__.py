"""Data files, as people save them, to columns of numbers or labels.

`formats` chooses between `arrays` and a text `table`. A table's text parts into `records`, of which `layout` finds the
separator and the header, and `body` reads the rows, down to any `summaries`. `columns` converts the `cells`.
"""
