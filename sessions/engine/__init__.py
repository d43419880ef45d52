"""The decisions, as pure functions. No Django, no I/O, no clock."""
