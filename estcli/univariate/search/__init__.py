"""From sampled cells to the maxima among them.

`branching` refines the cells that may hold the top, `maximizers` reads the ties from them, and `plateaus` their ends.
"""
