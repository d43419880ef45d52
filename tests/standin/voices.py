"""The client's side of each protocol: how an agent words a request and puts a reply together."""

import json

SCHEMA = {"type": "object", "properties": {}}
MARK = {"cache_control": {"type": "ephemeral"}}


def _respelled(arguments):
    return json.dumps(dict(reversed(json.loads(arguments).items())), separators=(",", ":"))


class Messages:
    path = "/v1/messages"
    model = "claude-opus-5-5"

    def headers(self, key):
        return {"x-api-key": key, "anthropic-version": "2023-06-01"}

    def user(self, text, image=None):
        return {"role": "user", "content": self._content(text, image)}

    def _content(self, text, image):
        source = {"type": "base64", "media_type": "image/png", "data": image}
        return [{"type": "text", "text": text}] + [{"type": "image", "source": source}] * bool(image)

    def results(self, results):
        blocks = [
            {"type": "tool_result", "tool_use_id": call, "content": self._content(text, image) if image else text}
            for call, text, image in results
        ]
        return [{"role": "user", "content": blocks}]

    def prune(self, message, call, text):
        for block in message["content"] if isinstance(message["content"], list) else ():
            if block.get("tool_use_id") == call:
                block["content"] = text

    def body(self, system, tools, history):
        if isinstance(history[-1]["content"], list):
            history[-1]["content"][-1] |= MARK
        body = {"max_tokens": 4096, "system": [{"type": "text", "text": system} | MARK], "messages": history}
        return body | ({"tools": [{"name": name, "input_schema": SCHEMA} for name in tools]} if tools else {})

    def drift(self, message):
        content = message["content"]
        for block in content if isinstance(content, list) else ():
            if "input" in block:
                block["input"] = dict(reversed(block["input"].items()))
        if isinstance(content, list) and [block["type"] for block in content] == ["text"]:
            message["content"] = content[0]["text"]

    def gather(self, events):
        made = None
        arguments = {}
        for data in events:
            if data["type"] == "message_start":
                assert made is None, "a second message_start"
                made = data["message"]
            elif data["type"] == "content_block_start":
                assert data["index"] == len(made["content"]), "block indexes must count up"
                made["content"].append(data["content_block"])
            elif data["type"] == "content_block_delta":
                block = made["content"][data["index"]]
                (key,) = data["delta"].keys() - {"type"}
                if key == "partial_json":
                    arguments[data["index"]] = arguments.get(data["index"], "") + data["delta"][key]
                else:
                    block[key] += data["delta"][key]
            elif data["type"] == "message_delta":
                counts = {key: count for key, count in data["usage"].items() if count}  # as Claude Code reads them
                made |= data["delta"] | {"usage": made["usage"] | counts}
        for index, text in arguments.items() if events[-1]["type"] == "message_stop" else ():
            made["content"][index]["input"] = json.loads(text)
        return made if events[-1]["type"] == "message_stop" else None

    def read(self, made):
        """The messages to keep, the text, the calls and the prompt's size."""
        content = made["content"]
        text = "".join(block["text"] for block in content if block["type"] == "text")
        calls = [(b["id"], b["name"], b["input"]) for b in content if b["type"] == "tool_use"]
        assert made["stop_reason"] == "max_tokens" or (made["stop_reason"] == "tool_use") == bool(calls)
        prompt = sum(value for key, value in made["usage"].items() if key.endswith("input_tokens"))
        return [{"role": "assistant", "content": content}] * bool(content), text, calls, prompt


class Chat:
    path = "/chat/completions"
    model = "gpt-5.5"

    def headers(self, key):
        return {"authorization": f"Bearer {key}"}

    def user(self, text, image=None):
        picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}}
        return {"role": "user", "content": [{"type": "text", "text": text}] + [picture] * bool(image)}

    def results(self, results):
        answers = [{"role": "tool", "tool_call_id": call, "content": text} for call, text, _ in results]
        return answers + [self.user("The tool's image:", image) for _, _, image in results if image]

    def prune(self, message, call, text):
        if message.get("tool_call_id") == call:
            message["content"] = text

    def body(self, system, tools, history):
        declared = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in tools]
        return {"messages": [{"role": "system", "content": system}, *history]} | ({"tools": declared} if tools else {})

    def drift(self, message):
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = _respelled(call["function"]["arguments"])
        if isinstance(message["content"], list) and len(message["content"]) == 1:
            message["content"] = message["content"][0]["text"]

    def gather(self, events):
        message = {"role": "assistant", "content": ""}
        reason = None
        usage = None
        for data in events[:-1]:
            usage = data.get("usage") or usage
            for choice in data["choices"]:
                assert reason is None, "a chunk after the finish reason"
                reason = choice["finish_reason"]
                delta = choice["delta"]
                for key in delta.keys() & {"content", "reasoning_content", "reasoning"}:
                    message[key] = message.get(key, "") + (delta[key] or "")
                for piece in delta.get("tool_calls", ()):
                    calls = message.setdefault("tool_calls", [])
                    index = piece.pop("index")
                    if index == len(calls):
                        calls.append(piece)
                    else:
                        calls[index]["function"]["arguments"] += piece["function"]["arguments"]
        made = {"choices": [{"message": message, "finish_reason": reason}], "usage": usage}
        return made if events[-1] == "[DONE]" else None

    def read(self, made):
        message = made["choices"][0]["message"]
        reason = made["choices"][0]["finish_reason"]
        made_calls = message.get("tool_calls", ())
        calls = [(c["id"], c["function"]["name"], json.loads(c["function"]["arguments"])) for c in made_calls]
        assert reason == "length" or (reason == "tool_calls") == bool(calls)
        return [message], message["content"] or "", calls, (made["usage"] or {}).get("prompt_tokens")


class Responses:
    path = "/responses"
    model = "gpt-5.5"
    headers = Chat.headers

    def user(self, text, image=None):
        return {"type": "message", "role": "user", "content": self._content(text, image)}

    def _content(self, text, image):
        picture = {"type": "input_image", "image_url": f"data:image/png;base64,{image}"}
        return [{"type": "input_text", "text": text}] + [picture] * bool(image)

    def results(self, results):
        return [
            {"type": "function_call_output", "call_id": call, "output": self._content(text, image) if image else text}
            for call, text, image in results
        ]

    def prune(self, message, call, text):
        if message.get("call_id") == call and "output" in message:
            message["output"] = text

    def body(self, system, tools, history):
        declared = [{"type": "function", "name": name, "parameters": SCHEMA} for name in tools]
        return {"instructions": system, "input": history, "store": False} | ({"tools": declared} if tools else {})

    def drift(self, message):
        message.pop("id", None)
        message.pop("status", None)
        if "arguments" in message:
            message["arguments"] = _respelled(message["arguments"])

    def gather(self, events):
        if events[-1]["type"] not in ("response.completed", "response.incomplete"):
            return None
        assert all(data.get("sequence_number", n) == n for n, data in enumerate(events)), "events must count up"
        endings = [data for data in events if data["type"] == "response.output_item.done"]
        done = [(data.get("output_index", n), data["item"]) for n, data in enumerate(endings)]  # llama.cpp has neither
        assert done == list(enumerate(events[-1]["response"]["output"])), "the last event must repeat the items"
        return events[-1]["response"]

    def read(self, made):
        output = made["output"]
        text = "".join(part["text"] for item in output if item["type"] == "message" for part in item["content"])
        calls = [(i["call_id"], i["name"], json.loads(i["arguments"])) for i in output if i["type"] == "function_call"]
        return output, text, calls, made["usage"]["input_tokens"]


VOICES = {"anthropic": Messages(), "chat": Chat(), "responses": Responses()}
