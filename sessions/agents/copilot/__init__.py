"""Copilot CLI: its requests and launch (`agent`), and who speaks in its messages (`speech`)."""
