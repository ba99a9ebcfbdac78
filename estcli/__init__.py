"""Estimation and detection from a YAML spec: the right number with its error, or why there is none."""
