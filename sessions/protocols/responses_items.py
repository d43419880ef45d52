"""OpenAI Responses: what each kind of item holds, and how one is released."""

from collections.abc import Iterable, Iterator

from msgspec import structs

from sessions.engine.history.messages import ATTACHMENTS, PROVIDERS_SUMMARY, Block, Parsed, Role
from sessions.engine.history.surface import Rewrite
from sessions.protocols import bodies, openai
from sessions.protocols.bodies import parts, text, without
from sessions.protocols.jsonbytes import Json, canonical

# Any other item without a role is taken for part of a reply, so that no cut parts it from its reasoning.
ROLE_OF_KIND: dict[str, Role] = {
    "configuration_update": "system",
    "compaction": "user",
    "compaction_trigger": "user",
    "current_time_reminder": "user",
    "mcp_approval_response": "user",
    "reasoning_deadline": "user",
}
HOSTED_OUTPUTS = ("program_output", "clock_call_output")
# Clients drop or add these when they send an item back, as they do nulls.
UNSTABLE = ("id", "status", "call_id", "internal_chat_message_metadata_passthrough")
ATTACHED = ("input_image", "input_file", "computer_screenshot")
BLANK_SCREEN = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJggg=="
)


def parse(item: Json) -> Parsed:
    kind = item.get("type") or "message"
    if kind == "message":
        return Parsed(bodies.role_of(item), [_part(part) for part in parts(item["content"])])
    if kind == "reasoning":
        thought = "\n\n".join(part["text"] for key in ("summary", "content") for part in item.get(key) or ())
        signature = item.get("encrypted_content") or ("" if thought else item.get("id") or "")
        return Parsed("assistant", [Block("thinking", thought, data=text(signature))])
    if kind.endswith("_output"):
        hosted = kind in HOSTED_OUTPUTS or item.get("execution") == "server"
        return Parsed("assistant" if hosted else "tool", list(_output(item)))
    return Parsed(bodies.role_of(item) if item.get("role") else ROLE_OF_KIND.get(kind, "assistant"), list(_other(item)))


def _part(part: Json, call: str = "") -> Block:
    match part.get("type"):
        case "text" | "input_text" | "output_text" | "refusal":
            return Block("text", text(part.get("text", part.get("refusal"))))
        case "input_image" | "computer_screenshot":
            return openai.attachment("image", part.get("image_url") or part["file_id"], call=call)
        case "input_file":
            source = part.get("file_data") or part.get("file_url") or part["file_id"]
            return openai.attachment("file", source, part.get("filename") or "", call)
    return Block("other", canonical(without(part)))


def _call_id(item: Json) -> str:
    return text(item.get("call_id") or (item["id"] if item["type"] == "local_shell_call_output" else ""))


def _output(item: Json) -> Iterator[Block]:
    call = _call_id(item)
    output = item.get("output", _rest(item))
    content = [_part(part, call) for part in parts(output)]
    said = "\n".join(block.text for block in content if block.kind not in ATTACHMENTS)
    yield _loading(Block("result" if call else "other", said, call, error=item.get("status") == "failed"), item)
    yield from (block for block in content if block.kind in ATTACHMENTS)


def _other(item: Json) -> Iterator[Block]:
    if call := _call_id(item):
        given = openai.arguments(item["arguments"]) if "arguments" in item else item.get("input") or _rest(item)
        yield Block("call", given if isinstance(given, str) else canonical(given), call, _name(item))
    elif item["type"] == "compaction":
        yield Block("other", "compaction", data=text(item["encrypted_content"]), standing=PROVIDERS_SUMMARY)
    elif item["type"] == "image_generation_call" and item.get("result"):
        yield Block("other", canonical(without(_rest(item), "result")), data=text(item["result"]))
    else:
        yield _loading(Block("other", canonical(_rest(item))), item)


def _rest(item: Json) -> Json:
    return {key: member for key, member in without(item, *UNSTABLE).items() if member is not None}


def _name(item: Json) -> str:
    return text(item.get("name") or item["type"].removesuffix("_call"))


def _loading(block: Block, item: Json) -> Block:
    """Return the item's block, marked with the tool definitions that the item brings, if any."""
    if names := sorted(each.tool for each in tools(item.get("tools") or (), deferred=True)):
        block.standing = "tools:" + ",".join(names)
        block.switches = tuple((name, True) for name in names)
    return block


def tools(declared: Iterable[Json], deferred: bool = False) -> Iterator[Block]:
    for tool in declared:
        if tool.get("type") == "namespace":
            yield Block("other", canonical(without(tool, "tools")), tool=_name(tool))
            yield from (structs.replace(each, namespace=_name(tool)) for each in tools(tool["tools"], deferred))
        elif deferred or not tool.get("defer_loading"):
            yield Block("other", canonical(tool), tool=_name(tool))


def release(item: Json, rewrite: Rewrite) -> Json:
    """Each kind of output has a shape of its own, which the placeholder must keep."""
    call = _call_id(item) if item.get("type") else ""
    output = item.get("output")
    placeholder = dict(rewrite.results).get(call)
    if item.get("type") == "computer_call_output":
        return item | {"output": {"type": "computer_screenshot", "image_url": BLANK_SCREEN}}
    if placeholder is None:
        content = item.get("output" if call else "content")
        bodies.detach(content if isinstance(content, list) else [], ATTACHED, call, rewrite, "input_text")
        return item
    if item["type"] == "shell_call_output" and output:
        return item | {"output": [output[-1] | {"stdout": placeholder, "stderr": ""}]}
    return item | {"output": placeholder} if isinstance(output, str | list) else item
