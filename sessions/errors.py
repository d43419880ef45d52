"""The errors that a person or a program is meant to read."""


class Refused(Exception):
    """The action was not taken and nothing changed. The text says why."""


class NotFound(Refused):
    pass


class Stale(Refused):
    """What was acted on is no longer as it was when it was shown."""
