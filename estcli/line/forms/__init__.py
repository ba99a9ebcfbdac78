"""An expression of one variable, prepared for evaluation near any origin."""
