"""Revisions, as people review them."""
