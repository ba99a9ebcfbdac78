"""Profile-likelihood intervals, of a `single` unknown or of `several`, whose ends are `goals` for `tracing`."""
