"""The server's log: one JSON object a line, built only from what cannot hold a message, a key or a token.

An exception's text, a request's path and a library's arguments can hold any of those, so they are left out.
"""

import json
import logging
import re
import traceback
from collections.abc import Iterator
from datetime import UTC, datetime

OURS = ("foldctl.", "sessions.")
# Their texts speak of the set-up or of our code, never of the data.
TELLING = {"OperationalError", "ImportError", "ModuleNotFoundError", "NameError", "TemplateDoesNotExist"}
TOKEN = re.compile(r"\bf[ga]_[0-9a-f]{16,}")
WORDING = re.compile(r"[^\n'\"<({\[]*")  # up to where a library starts to quote something
PLACEHOLDER = re.compile(r"%(\(\w+\))?[-.\d]*[a-z]")
FRAMES = 12
# Codex tries a WebSocket first. The gateway's answer sends it to HTTP, so nothing is wrong.
ROUTINE = ("Unsupported upgrade request.", "No supported WebSocket library detected.")


class Noteworthy(logging.Filter):
    def filter(self, record: logging.LogRecord) -> bool:
        return not str(record.msg).startswith(ROUTINE)


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage() if record.name.startswith(OURS) else _wording(record),
        }
        if request := getattr(record, "request", None):
            route = getattr(getattr(request, "resolver_match", None), "route", None)
            line |= {"method": getattr(request, "method", None), "route": route}
            line["status"] = getattr(record, "status_code", None)
        if record.exc_info and record.exc_info[1]:
            line["errors"] = list(_errors(record.exc_info[1]))
        return TOKEN.sub("[token]", json.dumps(line))


def _wording(record: logging.LogRecord) -> str:
    if record.name == "django.request" and isinstance(record.args, tuple) and record.args:
        return str(record.args[0]) if str(record.msg).startswith("%s") else "Refused"
    wording = WORDING.match(PLACEHOLDER.sub("_", str(record.msg)).lstrip())
    return wording[0].strip()[:200] if wording else ""


def _errors(error: BaseException | None) -> Iterator[dict[str, object]]:
    """The error, then what caused it."""
    for _ in range(4):
        if error is None:
            return
        kind = type(error).__name__
        cause = str(error).partition("\n")[0] if kind in TELLING else getattr(error, "strerror", None)
        frames = list(traceback.walk_tb(error.__traceback__))[-FRAMES:]
        at = [f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}:{line}" for frame, line in frames]
        yield {"type": kind, **({"cause": str(cause)[:200]} if cause else {}), "at": at}
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
