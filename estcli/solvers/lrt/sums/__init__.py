"""The exact law of a sum of independent terms, by inverting its transform through the saddle point."""
