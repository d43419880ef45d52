"""A policy, as a person edits it."""
