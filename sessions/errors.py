"""The errors that a person or a program is meant to read.

Raise one with a literal message and its parameters: `NotFound("There is no job {job}.", job=7)`. The API and the
commands show it in English. A page looks the message up in its catalogue first, and then fills it in.
"""

from typing import Any, Self


class Translatable:
    """An English message for `str.format`, kept apart from its parameters until the reader's language is known."""

    def __init__(self, message: str, /, **params: object) -> None:
        self.message = message
        self.params = params

    def __str__(self) -> str:
        return self.message.format(**self.params) if self.params else self.message

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Translatable) and str(self) == str(other)

    def as_json(self) -> dict[str, Any]:
        """To store beside the English text."""
        params = {name: _as_json(value) for name, value in self.params.items()}
        return {"message": _as_json(self.message), "params": params}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        params = dict(stored["params"])
        nested = {name: cls.from_json(value) for name, value in params.items() if isinstance(value, dict)}
        return cls(str(stored["message"]), **params | nested)


def _as_json(value: object) -> object:
    from sessions.engine.history.messages import clean  # it loads msgspec, which `foldctl status` must not wait for

    if isinstance(value, Translatable):
        return value.as_json()
    return value if isinstance(value, int | float) else clean(str(value))[:2000]


class ReadableError(Exception):
    def __init__(self, message: str, /, **params: object) -> None:
        self.text = Translatable(message, **params)
        super().__init__(str(self.text))


class Refused(ReadableError):
    """The action was not taken and nothing changed. The text says why."""

    status = 400


class InvalidField(Refused):
    """One of several values is at fault. A form shows the error beside the field of that name."""

    def __init__(self, field: str, message: str, /, **params: object) -> None:
        super().__init__(message, **params)
        self.field = field


class NotFound(Refused):
    status = 404


class Stale(Refused):
    """What was acted on is no longer as it was when it was shown."""

    status = 409


class NotSetUp(Refused):
    """An agent is installed, but not in a way that foldctl serves. Nothing is broken."""
