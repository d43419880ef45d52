"""Deleting, purging, and the hourly clean-up."""
