"""Users, tokens, permissions and the audit trail."""
