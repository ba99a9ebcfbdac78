"""Families of distributions, and the ways to truncate, shift and mix them."""
