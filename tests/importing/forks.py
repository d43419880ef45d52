"""A parent that made calls of 100 and 200 tokens, and a child that copies them and makes one of 400, in each format."""

from copy import deepcopy
from functools import partial

from tests.logs.samples import START, Claude, Codex, Opencode, iso, text

FORKED = 60  # seconds after the parent's start
SPAWNED = {"source": {"subagent": {"thread_spawn": {"parent_thread_id": "parent"}}}}


def codex_turn(log, words, prompt):
    log.say("user", words)
    log.say("assistant", f"Did: {words}")
    log.count(prompt)


def codex(header, repeats_header=False, restamps=True, name="child"):
    parent = Codex("parent")
    codex_turn(parent, "One", 100)
    codex_turn(parent, "Two", 200)
    child = Codex(name, **header)
    own_header = child.records[0] | {"timestamp": iso(FORKED)}
    replay = parent.records if repeats_header else parent.records[1:]
    child.records = []
    child.total = parent.total
    codex_turn(child, "Three", 400)
    copied = [record | {"timestamp": iso(FORKED)} for record in replay] if restamps else replay
    own = [record | {"timestamp": iso(FORKED + 9)} for record in child.records]
    return parent.records, [own_header, *copied, *own]


def opencode(version, created=4):
    parent = Opencode("parent", version, created and 0)
    child = Opencode("child", version, created)
    for log, prompts in ((parent, (100, 200)), (child, (100, 200, 400))):
        for prompt in prompts:
            log.user(f"Do {prompt}")
            log.reply(prompt, text("Done"))
    return parent.records, child.records


def claude(marks_copies):
    def turn(log, prompt):
        log.user(f"Do {prompt}")
        log.reply(str(prompt), text("Done"))
        log.records[-1]["message"]["usage"] = {"input_tokens": prompt, "output_tokens": 5}

    parent = Claude("parent")
    turn(parent, 100)
    turn(parent, 200)
    child = Claude("child")
    child.records = [record | marks_copies for record in deepcopy(parent.records)]
    child.last = parent.last
    turn(child, 400)
    if marks_copies.get("isSidechain"):
        child.records = [record | marks_copies for record in child.records]
    return parent.records, child.records


def pi():
    def turn(second, prompt):
        reply = {"role": "assistant", "content": [text("Done")], "usage": {"input": prompt, "output": 5}}
        said = ({"role": "user", "content": f"Do {prompt}"}, reply)
        return [{"type": "message", "timestamp": iso(second), "message": message} for message in said]

    shared = [*turn(1, 100), *turn(2, 200)]
    header = {"type": "session", "id": "child", "timestamp": iso(FORKED), "parentSession": "parent.jsonl"}
    return [{"type": "session", "id": "parent", "timestamp": iso(0)}, *shared], [header, *shared, *turn(70, 400)]


def dsh(timed):
    def turn(second, prompt):
        reply = {"message": {"content": [text("Done")]}, "usage": {"inputTokens": prompt, "outputTokens": 5}}
        events = {"user/message": {"content": [text(f"Do {prompt}")]}, "assistant/message": reply}
        time = {"time": (START + second) * 1000} if timed else {}
        return [{"type": kind, "data": data} | time for kind, data in events.items()]

    shared = [*turn(1, 100), *turn(2, 200)]
    header = {"type": "session", "id": "parent", "createdAt": START * 1000}
    seeded = {"id": "child", "createdAt": (START + FORKED) * 1000, "parentSession": "parent", "seedLength": 4}
    return [header, *shared], [header | seeded, *shared, *turn(70, 400)]


# Those whose child says, one way or another, which calls it copied.
MARKED = {
    "codex fork": partial(codex, {"forked_from_id": "parent"}, repeats_header=True),
    "codex fork without the header": partial(codex, {"forked_from_id": "parent"}),
    "codex sub-agent": partial(codex, SPAWNED, repeats_header=True),
    "codex sub-agent with the old times": partial(codex, SPAWNED, restamps=False),
    "opencode 1": partial(opencode, 1),
    "opencode 2": partial(opencode, 2),
    "claude resumed": partial(claude, {}),
    "claude branched": partial(claude, {"sessionId": "child", "forkedFrom": {"sessionId": "parent"}}),
    "claude sub-agent": partial(claude, {"sessionId": "parent", "isSidechain": True, "agentId": "child"}),
    "pi": pi,
    "dsh": partial(dsh, timed=True),
    "dsh without times": partial(dsh, timed=False),
}
UNMARKED = {
    "opencode without its own time": partial(opencode, 1, None),
    "claude under a new id": partial(claude, {"sessionId": "child"}),
}
