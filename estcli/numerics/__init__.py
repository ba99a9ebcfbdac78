"""Routines on arrays and callables, which know no probability model."""
