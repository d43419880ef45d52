"""Stored sessions: content, the state in memory, events, search and redaction."""
