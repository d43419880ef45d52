"""A splitter that remembers earlier bodies gives what a fresh one does."""

import json
import random

import pytest

from sessions.protocols import body_splitter
from sessions.protocols.body_splitter import Splitter
from sessions.protocols.jsonbytes import Malformed

MEMBERS = [{"role": "user", "content": "a \ud83d half"}, {"content": 'x"],"messages":['}, 1, 12, "s", [], {"é": None}]


@pytest.fixture(autouse=True)
def short_strides(monkeypatch):
    monkeypatch.setattr(body_splitter, "STRIDE", 24)


def split(splitter, body):
    try:
        fields, members, fingerprints = splitter(body)
    except Malformed as error:
        return str(error)
    assert fingerprints == list(map(splitter.fingerprint, members or ()))
    return {name: bytes(raw) for name, raw in fields.items()}, members and list(map(bytes, members))


@pytest.mark.parametrize("seed", range(40))
def test_growing_edited_and_damaged_bodies_split_as_if_never_seen(seed):
    chance = random.Random(seed)
    splitter = Splitter("messages")
    history = []
    style = chance.choice([{}, {"separators": (",", ":")}, {"indent": 1}])
    for _ in range(40):
        del history[chance.choice([len(history)] * 5 + [chance.randint(0, len(history))]) :]
        history += chance.choices(MEMBERS, k=chance.randint(0, 3))
        decoy = {"metadata": {"messages": history[: chance.choice([None, -1])]}} if chance.random() < 0.2 else {}
        own = chance.choice([history] * 8 + [history[::-1], "text"])
        body = json.dumps({"n": chance.randrange(1000)} | decoy | {"messages": own, "z": [1]}, **style).encode()
        if chance.random() < 0.15:
            at = chance.randrange(len(body))
            body = body[:at] + chance.choice([b"", b",", b"]", b"2"]) + body[at + 1 :]
        assert split(splitter, body) == split(Splitter("messages"), body)


def test_only_the_end_of_a_known_history_is_parsed(monkeypatch):
    splitter = Splitter("messages")
    parsed = []
    history = [{"role": "user", "content": f"message {n}"} for n in range(200)]
    splitter(json.dumps({"messages": history[:-1]}).encode())
    decode = splitter._decode
    monkeypatch.setattr(splitter, "_decode", lambda body: parsed.append(len(body)) or decode(body))

    _, members, _ = splitter(json.dumps({"model": "another", "messages": history}).encode())

    assert [json.loads(bytes(member)) for member in members] == history
    assert sum(parsed) < 250
