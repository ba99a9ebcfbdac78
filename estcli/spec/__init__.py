"""From bytes to typed syntax that knows its line and column. Names and shapes are resolved by `model`."""
