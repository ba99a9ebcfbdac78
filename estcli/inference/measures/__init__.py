"""Integrating a Target. `normalize` (in `choice`) picks the method, and every method gives a `Measure`."""
