"""Data files, as people save them, to columns of numbers or labels.

`formats` chooses between `arrays` and a text `table`. For a table, `layout` finds the separator and the header, and
the rows are read by NumPy where they are `plain`, or else one by one in `body`. `columns` converts the `cells`.
"""
