"""What OpenAI's two protocols, Chat Completions and Responses, have in common."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Literal

from msgspec import structs

from sessions.engine.history.messages import Block
from sessions.protocols import bodies, cache_marks
from sessions.protocols.bodies import parts, value
from sessions.protocols.jsonbytes import Bytes, Json, Malformed, array, canonical, dumps, loads
from sessions.protocols.wire import Envelope, Outgoing, Question

SYSTEM_ROLES = [name for name, role in bodies.ROLES.items() if role == "system"]
REASONING_MODEL = re.compile(r"gpt-[5-9]|o\d")
DATA_URL = re.compile(r"data:([\w.+/-]{0,100})(?:;[\w=.-]{1,100}){0,5};base64,")
LONG_CACHE = re.compile(r"gpt-(?:5\.[5-9]|[6-9])")
# These keep a cache as long unless the request, or an organisation that retains no data, says otherwise.
LONG_BY_DEFAULT = re.compile(r"gpt-(?:4\.1|5(?:\.[1-4])?)(?:-codex.*|-chat.*|-\d{4}-\d\d-\d\d)?$")
TAKES_BREAKPOINTS = re.compile(r"gpt-(?:5\.(?:[6-9]|\d\d)|[6-9])")
HALF_DAY = re.compile(rb'"ttl":\s*"12h"')
ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def envelope(
    fields: dict[str, Bytes], messages: list[Bytes], fingerprints: list[bytes], model: str, *allowances: str
) -> Envelope:
    """The system messages that open the list go into the head: clients reword them, as with today's date."""
    opening = next((n for n, raw in enumerate(messages[:-1]) if not _is_system(raw)), max(len(messages) - 1, 0))
    preamble = messages[:opening]
    named = (fields.get(name, b"null") for name in ("instructions", "tools"))
    return Envelope(
        fields=fields,
        messages=messages[opening:],
        fingerprints=fingerprints[opening:],
        preamble=preamble,
        head=b'{"preamble":%s,"instructions":%s,"tools":%s}' % (array(preamble), *named),
        model=model,
        stream=value(fields, "stream") is True,
        max_output=bodies.allowance(fields, *allowances),
        cache_ttl=_cache_ttl(fields, messages, model),
    )


def _is_system(raw: Bytes) -> bool:
    return isinstance(message := loads(raw), dict) and message.get("role") in SYSTEM_ROLES


def _cache_ttl(fields: Mapping[str, Bytes], messages: Sequence[Bytes], model: str) -> float:
    """Return the seconds for which the provider keeps this prompt in its cache."""
    if any(map(HALF_DAY.search, (fields.get("prompt_cache_options", b""), *messages[-2:]))):
        return 12 * 3600
    if cache_marks.end_lasts_an_hour(fields, messages):  # as for Claude through OpenRouter or LiteLLM
        return 3600
    if model.startswith("deepseek"):
        return bodies.DEEPSEEK_TTL
    retention = value(fields, "prompt_cache_retention")
    if LONG_CACHE.search(model) or retention == "24h":
        return 1800
    return 1800 if retention is None and LONG_BY_DEFAULT.search(model) else 300


def with_breakpoints(envelope: Envelope, messages: Sequence[Outgoing], kind: str) -> Sequence[Outgoing]:
    """Return the messages with a cache breakpoint after each text that later folds keep. `kind` is a text part's type.

    From GPT-5.6 on, a cached prefix is found only at a breakpoint, and only at one that the new request has too.
    """
    if envelope.no_options or envelope.subscribed or not TAKES_BREAKPOINTS.search(envelope.model):
        return messages
    return [
        structs.replace(message, raw=_with_breakpoint(bytes(message.raw), kind)) if message.lasting else message
        for message in messages
    ]


@lru_cache(maxsize=256)
def _with_breakpoint(raw: bytes, kind: str) -> bytes:
    message = loads(raw)
    part = {"type": kind, "text": message["content"], "prompt_cache_breakpoint": {"mode": "explicit"}}
    return dumps(message | {"content": [part]})


def binds(model: str) -> bool:
    """Neither protocol is known to tie reasoning to the history, whatever the model."""
    return False


def max_images(window: int | None) -> int | None:
    """It differs by server, and is learned from a refusal."""
    return None


def arguments(spelled: object) -> str:
    """Clients parse a call's arguments and write them anew."""
    if not isinstance(spelled, str):
        return canonical(spelled or {})
    try:
        return canonical(loads(spelled.encode(errors="backslashreplace") or b"{}"))
    except Malformed:
        return spelled


def attachment(kind: Literal["image", "file"], source: str, name: str = "", call: str = "") -> Block:
    """`source` is a data URL, an address or a file id."""
    if found := DATA_URL.match(source):
        return Block(kind, bodies.text(name), call, data=source[found.end() :], media_type=found[1])
    return Block(kind, source, call)


def data_url(block: Block) -> str:
    return f"data:{block.media_type};base64,{block.data}"


def joined(first: Bytes, second: Bytes, key: str = "content", kind: str = "text") -> bytes:
    """The first message with the second's content after its own. Some servers take only strings, so those stay."""
    message = loads(first)
    added = loads(second)["content"]
    own = message.get(key) or ""
    both = isinstance(own, str) and isinstance(added, str)
    return dumps(message | {key: f"{own}\n\n{added}" if both else parts(own, kind) + parts(added, kind)})


def user_text(text: str) -> bytes:
    return dumps({"role": "user", "content": text})


def error(status: int, message: str) -> bytes:
    kind = ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
    return dumps({"error": {"message": message, "type": kind, "param": None, "code": None}})


def question(path: str, key: str, body: Json) -> Question:
    return Question(path, {"authorization": f"Bearer {key}"} if key else {}, dumps(body))


def only_text(blocks: Sequence[Block]) -> str | None:
    return "\n\n".join(block.text for block in blocks) if all(block.kind == "text" for block in blocks) else None
