"""Properties of the pieces that every request goes through."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from sessions.engine.history import ranges
from sessions.engine.history.alignment import align
from sessions.engine.history.messages import Identity, Message, Part
from sessions.protocols.body_splitter import Splitter
from sessions.protocols.jsonbytes import join_object

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
texts = st.text(st.sampled_from(["\ud83d", "\ude00", "\\", "u", "d", "8", '"', "/", "\0", "ÿ", "密"]), max_size=12)


@quick
@given(st.lists(st.integers(0, 30)), st.integers(0, 30))
def test_ranges_keep_any_list_however_it_was_built_up(numbers, split):
    assert ranges.unpack(ranges.pack(numbers[split:], ranges.pack(numbers[:split]))) == numbers


@quick
@given(st.lists(texts), st.dictionaries(st.sampled_from(["model", "x-new", "a"]), texts))
def test_a_body_splits_into_the_clients_own_bytes(messages, fields):
    body = json.dumps(fields | {"messages": messages}).encode()
    rest, items, _ = Splitter("messages")(body)
    assert list(map(bytes, items)) == [json.dumps(message).encode() for message in messages]
    assert json.loads(join_object(rest, "messages", items)) == json.loads(body)


def stored(n):
    role = "assistant" if n % 2 else "tool"
    parts = [Part("call" if n % 2 else "result", 9, call=f"an-issued-call-id-{(n + 1) // 2}")]
    return Message(n, n, role, parts, b"key%d" % n, b"mark%d" % n, 9, 9, 0)


@quick
@given(st.integers(1, 12), st.sets(st.integers(1, 12)), st.sets(st.integers(0, 24)))
def test_messages_find_their_places_after_steps_are_dropped_and_results_pruned(steps, dropped, pruned):
    history = [stored(n) for n in range(2 * steps + 1)]
    left = [message for message in history if (message.seq + 1) // 2 not in dropped]
    incoming = [Identity(m.role, b"pruned" if m.seq in pruned else m.key, m.match_key) for m in left]
    assert align(history, incoming) == left
