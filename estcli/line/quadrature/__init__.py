"""From sampled cells to panels, and what can be read from those."""
