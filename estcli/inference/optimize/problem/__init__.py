"""A target, made ready for searching.

`objective` lays it out and reads its form (`concavity`, `kinks`), `surface` compiles it for Newton's method, `rows`
samples long data, and `lattice` lists the discrete values.
"""
