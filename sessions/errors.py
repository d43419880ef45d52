"""The errors that a person or a program is meant to read."""


class Refused(Exception):
    """The action was not taken and nothing changed. The text says why."""

    status = 400


class NotFound(Refused):
    status = 404


class Stale(Refused):
    """What was acted on is no longer as it was when it was shown."""

    status = 409
