"""Stored sessions: content, the state in memory, its transactions, snapshots and the decision log."""
