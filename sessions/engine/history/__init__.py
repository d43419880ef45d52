"""Messages, the ledger, and the surface that the two give."""
