"""Codex: its requests (`agent`), who speaks in them (`speech`), its logs (`log`), and `launch`."""
