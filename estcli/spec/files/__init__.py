"""Data files, as people save them, to columns of numbers or labels."""
