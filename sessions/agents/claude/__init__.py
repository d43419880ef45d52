"""Claude Code: its requests (`client`), who speaks in them (`speech`), its logs (`log`), and `launch`."""
