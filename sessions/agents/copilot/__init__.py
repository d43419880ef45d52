"""Copilot CLI: its requests (`client`), who speaks in them (`speech`), and `launch`."""
