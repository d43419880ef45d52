"""When to revise, and with what."""
