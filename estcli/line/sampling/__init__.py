"""The survey that every method starts from: anchors, rays, cells, and what lies beyond them."""
