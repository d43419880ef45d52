"""The text that a fold leaves behind."""
