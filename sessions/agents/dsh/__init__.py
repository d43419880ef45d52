"""DeepSeek Harness: its requests and launch (`agent`), who speaks in its messages (`speech`), and its logs (`log`)."""
