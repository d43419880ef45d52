"""`foldctl enable`: a login service, and edits that point the agents' own settings at it."""
