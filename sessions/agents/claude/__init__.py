"""Claude Code: its requests (`agent`), who speaks in them (`speech`), its logs (`log`), and `launch`."""
