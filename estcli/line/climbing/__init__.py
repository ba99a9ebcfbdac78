"""From sampled cells to the maxima among them."""
