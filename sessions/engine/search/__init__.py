"""Which words a text has, and which of its passages answer a query best."""
