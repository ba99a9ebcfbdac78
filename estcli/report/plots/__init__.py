"""Pictures, drawn in the `terminal` or in `files`. `sweep` makes those of a sweep's results."""
