"""Stored conversations, as people read and search them."""
