"""Many outcomes from one call: folders, sweeps, searches, workers and comparisons with `expect`."""
