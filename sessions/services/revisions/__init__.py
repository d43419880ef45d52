"""Revisions: planned by a worker, decided by a person, applied to the ledger."""
