"""Likelihood-ratio tests."""
