"""An agent that calls Anthropic itself and lets foldctl keep its prompt small.

pip install anthropic
export ANTHROPIC_API_KEY=... FOLDCTL_TOKEN=$(foldctl token create example)
python own_client.py "What does this project do?" "Which file is the longest?"
"""

import json
import os
import sys
import uuid
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import anthropic

FOLDCTL = os.environ.get("FOLDCTL_URL", "http://127.0.0.1:8750")
CONVERSATION = uuid.uuid4().hex
READ = {
    "name": "read",
    "description": "Read a file, or list a folder, below the current folder.",
    "input_schema": {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
}
provider = anthropic.Anthropic()


def foldctl(path, body=b"", **query):
    headers = {"Authorization": f"Bearer {os.environ['FOLDCTL_TOKEN']}", "Content-Type": "application/json"}
    with urlopen(Request(f"{FOLDCTL}/api/{path}?{urlencode(query)}", body, headers)) as response:
        return json.load(response)


def ask(history):
    """One model call. Returns the reply, and the results of its calls to foldctl's tools by id."""
    request = {"model": "claude-opus-5-5", "max_tokens": 4096, "tools": [READ], "messages": history}
    while True:
        prepared = foldctl("prepare/anthropic", json.dumps(request).encode(), key=CONVERSATION, agent="example")
        try:
            reply = provider.messages.create(**prepared["body"]).to_dict()
        except anthropic.APIStatusError as error:
            if foldctl("report", error.response.content, ticket=prepared["ticket"], status=error.status_code)["retry"]:
                continue
            raise
        reported = foldctl("report", json.dumps(reply).encode(), ticket=prepared["ticket"])
        answers = {
            call["id"]: foldctl(f"sessions/{prepared['session']}/calls/{call['id']}") for call in reported["calls"]
        }
        return reply, {call: answer["messages"][0]["content"][0] for call, answer in answers.items()}


def read(call):
    path = Path(call["input"]["path"]).resolve()
    if not path.is_relative_to(Path.cwd()) or not path.exists():
        text = "There is no such file below the current folder."
    else:
        text = (
            "\n".join(sorted(each.name for each in path.iterdir()))
            if path.is_dir()
            else path.read_text(errors="replace")
        )
    return {"type": "tool_result", "tool_use_id": call["id"], "content": text or "(empty)"}


history = []  # always whole: foldctl decides what the model sees of it
for question in sys.argv[1:]:
    history.append({"role": "user", "content": question})
    while True:
        reply, answered = ask(history)
        history.append({"role": "assistant", "content": reply["content"]})
        calls = [block for block in reply["content"] if block["type"] == "tool_use"]
        if not calls:
            break
        history.append({"role": "user", "content": [answered.get(call["id"]) or read(call) for call in calls]})
    print("".join(block["text"] for block in reply["content"] if block["type"] == "text"))
