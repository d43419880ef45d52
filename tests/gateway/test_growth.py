"""Rows and memory grow with new content, whatever a client does to its history."""

import gc
import tracemalloc
import uuid

import pytest

from sessions.agents.base.client import Client
from sessions.models import Branch, Content, Entry, Message
from sessions.protocols import WIRES, Operation
from sessions.protocols.jsonbytes import dumps
from sessions.services.accounts import callers
from sessions.services.archive import store
from sessions.services.policy import catalog
from sessions.services.proxy.exchange import begin
from tests.standin.voices import VOICES
from tests.work import SMALL


@pytest.fixture(autouse=True)
def folding(policy):
    policy(**SMALL)


def weight_after(steps, user, protocol, client, habit):
    """The rows and the memory that a client's session takes, played in this process."""
    voice = VOICES[protocol]
    history = [VOICES[protocol].user(f"Watch queue {uuid.uuid4()}.")]
    history += [{"role": "assistant", "content": "Ready."}, voice.user("Begin.")] * 2  # the window is full
    tables = (Message, Entry, Branch)
    before = sum(table.objects.filter(session__owner=user).count() for table in tables)
    contents = Content.objects.filter(owner=user).count()
    store.forget()
    gc.collect()
    tracemalloc.start()
    for n in range(steps):
        history += [{"role": "assistant", "content": f"Reply {n} of {steps}."}, voice.user(f"Item {n} of {steps}.")]
        fields = {"previous_response_id": "resp_1"} if habit == "held" else {}
        if habit in ("slide", "renote"):
            del history[1:-6]
        if habit == "renote":
            history[0] = voice.user(f"{n} steps were dropped.")
        extra = [voice.user(f"It is {n} o'clock.")] * (habit == "remind")
        body = dumps({"model": "m"} | voice.body("Watch.", {"run": None}, [*history, *extra]) | fields)
        exchange, _ = begin(callers.caller(user.pk), Operation(WIRES[protocol], "generate"), "openai", body, client)
        exchange.close(200)
    del exchange, body
    gc.collect()
    memory = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    rows = sum(table.objects.filter(session__owner=user).count() for table in tables) - before
    return rows, Content.objects.filter(owner=user).count() - contents, memory


@pytest.mark.parametrize(
    "habit, named", [("slide", True), ("slide", False), ("renote", True), ("remind", True), ("held", True)]
)
@pytest.mark.slow
def test_rows_and_memory_grow_in_line_with_new_content(user, habit, named):
    def client():
        name = uuid.uuid4().hex * named
        return Client("app", name, name)

    catalog.warm_up()
    weight_after(2, user, "responses", client(), habit)  # loads what else a process needs once
    short, long = (weight_after(steps, user, "responses", client(), habit) for steps in (10, 100))
    assert [large <= 12 * small for small, large in zip(short, long, strict=True)] == [True] * 3, (short, long)
    assert long[1] <= 3 * 100 + 2
