"""Maxima and normalised measures of a log density in any number of unknowns."""
