"""Policy layers, and models' windows and prices."""
