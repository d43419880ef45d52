"""What the agents' own packages are built from."""
