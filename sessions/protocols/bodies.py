"""What the three protocols' request bodies have in common."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from sessions.engine.history.messages import Role
from sessions.engine.history.surface import Rewrite
from sessions.protocols.body_splitter import Splitter
from sessions.protocols.jsonbytes import Bytes, Json, Malformed, array, loads

# DSH adds its whole event log to each request, which would carry the unfolded history upstream.
WITHHELD = ("dsh_session_log", "dsh_plugin_packages")
ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
MARKS = ("cache_control", "prompt_cache_breakpoint")
# Where a request may fix its reply's format: Chat; Responses; Messages and its beta; vLLM; llama.cpp.
FORMAT_FIELDS = (
    "response_format", "text.format", "output_config.format", "output_format",
    "structured_outputs", "guided_json", "json_schema", "grammar",
)  # fmt: skip
MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError)  # what reading JSON of the wrong shape raises
DEEPSEEK_TTL = 7200.0  # it keeps a prefix for "hours to days"


def open_body(splitter: Splitter, body: bytes) -> tuple[dict[str, Bytes], list[Bytes] | None, list[bytes], str]:
    """The fields that may go upstream, the messages, their fingerprints and the model."""
    fields, messages, fingerprints = splitter(body)
    model = value(fields, "model") if "model" in fields else ""  # a local server, or a stored prompt, supplies it
    if not isinstance(model, str):
        raise Malformed("`model` must be a string.")
    return {key: raw for key, raw in fields.items() if key not in WITHHELD}, messages, fingerprints, model


def value(fields: Mapping[str, Bytes], name: str) -> Any:
    return loads(fields[name]) if name in fields else None


def allowance(fields: Mapping[str, Bytes], *names: str) -> int:
    return next((tokens for name in names if isinstance(tokens := value(fields, name), int)), 0)


def fixes_reply_format(fields: Mapping[str, Bytes]) -> bool:
    """Whether the reply must be JSON, or follow a schema or a grammar."""
    for path in FORMAT_FIELDS:
        name, _, member = path.partition(".")
        found = value(fields, name)
        if member:
            found = isinstance(found, dict) and found.get(member)
        if found and found != {"type": "text"}:
            return True
    return False


@contextmanager
def expecting(what: str) -> Iterator[None]:
    try:
        yield
    except MISSHAPEN as error:
        raise Malformed(f"This is not {what}: {error!r}") from None


def text(member: object) -> str:
    if not isinstance(member, str):
        raise TypeError(f"{type(member).__name__} in the place of a string")
    return member


def role_of(message: Json) -> Role:
    """A role that we do not know may be one that the provider does."""
    return ROLES.get(text(message["role"]), "user")


def parts(content: Any, kind: str = "text") -> list[Json]:
    """A string stands for one text part, and a lone part for a list of one."""
    if not content or isinstance(content, list):
        return content or []
    return [{"type": kind, "text": content} if isinstance(content, str) else content]


def without(holder: Json, *keys: str) -> Json:
    """Cache marks move between requests, so they always go."""
    return {key: member for key, member in holder.items() if key not in keys and key not in MARKS}


def cache_mark(holder: Json) -> Json:
    return {key: holder[key] for key in MARKS if key in holder}


def with_tools(own: Bytes, tools: Sequence[bytes]) -> bytes:
    """The client's list, byte for byte, with ours at its end."""
    listed = bytes(own).strip()
    inner = listed[1:-1].strip() if listed.startswith(b"[") else b""
    return array([inner, *tools] if inner else tools)


def detach(content: list[Json], kinds: Iterable[str], call: str, rewrite: Rewrite, kind: str = "text") -> list[Json]:
    """Put placeholders where the released attachments of this call, or of the message itself, stood."""
    placeholders = {nth: placeholder for owner, nth, placeholder in rewrite.attachments if owner == call}
    for nth, place in enumerate([n for n, part in enumerate(content) if part["type"] in kinds]):
        if nth in placeholders:
            content[place] = {"type": kind, "text": placeholders[nth]} | cache_mark(content[place])
    return content
