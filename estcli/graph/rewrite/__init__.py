"""Equal formulas that neither overflow, underflow nor cancel.

`identities` is the one table of what is known of each function. `factored` carries it through products, powers and
sums, and so takes logarithms. `stable` applies both to arithmetic as a spec writes it.
"""
