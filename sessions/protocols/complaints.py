"""What a provider says when a request fails, in a form that is safe to store and show."""

import re
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import parse_qsl, urlsplit

import msgspec
from msgspec import Struct

from sessions.protocols import refusals

LONGEST = 300  # characters; what follows is usually a quotation of the request
TAIL = 4_096  # bytes at the end of a stream, among which is its error event
CODES = {
    401: "access_refused",
    402: "payment_required",
    403: "access_refused",
    404: "not_found",
    413: "too_long",
    429: "rate_limited",
    502: "no_answer",
    504: "no_answer",
}
ALL_CODES = {*CODES.values(), "broke_off", "web_page", "provider_failed", "refused"}
MESSAGE = re.compile(r'"(?:message|detail|error)"\s*:\s*("(?:[^"\\]|\\.)+")')
TITLE = re.compile(r"<title>([^<]*)", re.IGNORECASE)
CREDENTIAL_HEADER = re.compile(r"auth|key|token|secret|cookie|credential|signature|password")
WORD = re.compile(r"[\w*+=-]+", re.ASCII)
KEY_LIKE = re.compile(r"sk-.*|.*\*\*\*.*|(?=.*\d).{32,}")  # providers quote a key whole, or with its middle masked
SHARED = 8  # characters that a word must have in common with a credential to count as a piece of it
SECRET_SEGMENT = 16  # characters, from which a part of an upstream's path may be a secret
HIDDEN = "[hidden]"


class Complaint(Struct, frozen=True):
    code: str  # a key of `remedies.FAILURES`
    status: int | None = None  # None if the response began with 200
    said: str = ""


def read(status: int, body: bytes, secrets: Iterable[str] = ()) -> Complaint:
    """Returns why a request failed. With a status of 200, `body` is a reply that was not whole."""
    if status == 200:
        body = body[-TAIL:]
    text = body[: refusals.LONGEST].decode(errors="replace")
    refusal = refusals.refusal(400 if status == 200 else status, body, 0)
    if status == 200:
        said = _without(_message(text), secrets)
        code = "too_long" if said and refusal and refusal.kind == "overflow" else "broke_off"
        return Complaint(code, said=said)
    code = CODES.get(status, "provider_failed" if status >= 500 else "refused")
    if refusal and refusal.kind in ("overflow", "too_large"):
        code = "too_long"
    is_prose = not text.lstrip().startswith(("<", "{"))
    return Complaint(code, status, _without(_message(text) or (text if is_prose else _title(text)), secrets))


def credentials(url: str, headers: Iterable[tuple[str, str]]) -> list[str]:
    """Returns all that a request carries which may be a secret."""
    address = urlsplit(url)
    named = [*headers, *parse_qsl(address.query)]
    found = [value.rpartition(" ")[2] for name, value in named if CREDENTIAL_HEADER.search(name.lower())]
    found += [segment for segment in address.path.split("/") if len(segment) >= SECRET_SEGMENT]
    return [secret for secret in (*found, address.password) if secret]


def _message(text: str) -> str:
    with suppress(msgspec.DecodeError):
        if found := MESSAGE.search(text):
            return msgspec.json.decode(found[1], type=str)
    return ""


def _title(page: str) -> str:
    return found[1] if (found := TITLE.search(page)) else ""


def _without(text: str, secrets: Iterable[str]) -> str:
    """Returns the start of a text on one line, without these secrets, pieces of them, or anything like a key."""
    pieces = set[str]()
    for secret in secrets:
        text = re.sub(rf"(?<![\w-]){re.escape(secret)}(?![\w-])", HIDDEN, text, flags=re.ASCII)
        pieces |= _pieces(secret)

    def shown(word: re.Match[str]) -> str:
        return HIDDEN if KEY_LIKE.fullmatch(word[0]) or pieces & _pieces(word[0]) else word[0]

    text = " ".join("".join(each if each.isprintable() else " " for each in WORD.sub(shown, text)).split())
    # A word is never cut, since a purge could not find half of a secret.
    return text if len(text) <= LONGEST else re.sub(r"[!-~]*$", "…", text[:LONGEST], count=1)


def _pieces(text: str) -> set[str]:
    return {text[start : start + SHARED] for start in range(len(text) - SHARED + 1)}
