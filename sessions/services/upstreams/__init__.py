"""Providers' addresses, the network that reaches them, and the summary model."""
