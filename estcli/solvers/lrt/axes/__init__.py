"""One observed number's range, cut into pieces on which the statistic is monotone and the densities are smooth."""
