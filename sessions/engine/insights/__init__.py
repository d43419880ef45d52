"""What a session's history shows: its costs by cause, the effects of folding, and simulations."""
