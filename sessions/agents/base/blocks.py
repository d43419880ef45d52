"""Messages in the Anthropic format, for the logs that keep theirs in a form of their own."""

from sessions.agents.base.log import LogCall, LogEntry
from sessions.protocols.jsonbytes import Json, Malformed, canonical, loads


def user(content: list[Json], at: float, line: int, injected: bool = False) -> LogEntry:
    return LogEntry({"role": "user", "content": content}, at, line, injected=injected)


def content_of(entry: LogEntry) -> list[Json]:
    assert entry.message is not None
    content: list[Json] = entry.message["content"]
    return content


class LogStep:
    """A reply and the one message that answers all its calls. Both fill up as the log goes on."""

    def __init__(self, call: LogCall | None, at: float, line: int) -> None:
        self.reply = LogEntry({"role": "assistant", "content": []}, at, line, call)
        self.results = user([], at, line)

    def say(self, blocks: list[Json]) -> list[str]:
        """Returns the ids of the calls among the blocks."""
        calls = ["" + block["id"] for block in blocks if block["type"] == "tool_use"]
        content_of(self.reply).extend(blocks)
        return calls

    def answer(self, blocks: list[Json], at: float) -> None:
        content_of(self.results).extend(blocks)
        self.results.at = max(self.results.at, at)


def listed(content: str | list[Json] | None) -> list[Json]:
    if isinstance(content, str):
        return [text(content)]
    if not isinstance(content, list | None):
        raise TypeError("`content` is neither text nor a list")
    return content or []


def text(words: str) -> Json:
    return {"type": "text", "text": "" + words}


def thinking(words: str, signature: str | None) -> Json:
    return {"type": "thinking", "thinking": "" + words, "signature": signature or ""}


def tool(declared: Json) -> Json:
    name = declared["name"]
    return {"name": name, "description": declared.get("description", ""), "input_schema": declared.get("parameters")}


def tool_use(call: str, name: str, arguments: object) -> Json:
    """Arguments that a model wrote as broken JSON are kept as they are."""
    if isinstance(arguments, str):
        try:
            arguments = loads(arguments.encode(errors="surrogatepass") or b"{}")
        except Malformed:
            arguments = {"arguments": arguments}
    return {"type": "tool_use", "id": "" + call, "name": "" + name, "input": arguments}


def tool_result(call: str, content: list[Json], error: object = False) -> Json:
    return {"type": "tool_result", "tool_use_id": "" + call, "content": content} | ({"is_error": True} if error else {})


def attachment(media_type: str, data: str, name: str = "") -> Json:
    source = {"type": "base64", "media_type": media_type, "data": "" + data}
    if media_type.startswith("image/"):
        return {"type": "image", "source": source}
    return {"type": "document", "source": source} | ({"title": name} if name else {})


def reminder(facts: Json) -> Json:
    """Context that the agent put before the model. The log has its facts, not its wording."""
    return text(f"<system-reminder>\n{canonical(facts)}\n</system-reminder>")
