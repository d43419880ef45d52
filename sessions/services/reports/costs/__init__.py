"""Bills, findings, the effects of folding, and simulations."""
