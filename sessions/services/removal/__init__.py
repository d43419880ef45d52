"""Deletion, purge and retention."""
