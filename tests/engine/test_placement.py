"""The table of where a request belongs, and what its branch may then read. No database is used."""

import json
from datetime import UTC, datetime
from itertools import count
from types import SimpleNamespace

import pytest
from django.db import connection
from msgspec import structs

from sessions.agents.base.client import Client
from sessions.engine.history import ranges
from sessions.engine.history.branches import COMPARED_BRANCHES
from sessions.engine.history.ledger import Applied, Change, Fold, Rounds, Section
from sessions.engine.history.placement import decide
from sessions.protocols import WIRES
from sessions.services.archive import contents, scope
from sessions.services.archive.state import SessionState
from sessions.services.proxy.arrivals import Arrival
from sessions.services.proxy.placement import place

WIRE = WIRES["anthropic"]
TOOLS = [{"name": "run", "description": "Runs.", "input_schema": {"type": "object"}}]
SUMMARY = "We looked at the parser, and it works."
WORDING = "This session is being continued from a previous conversation. "


def user(text):
    return {"role": "user", "content": text}


def said(text):
    return {"role": "assistant", "content": text}


def calls(*names):
    blocks = [{"type": "tool_use", "id": f"toolu_{name:_>20}", "name": "run", "input": {}} for name in names]
    return {"role": "assistant", "content": blocks}


def results(**texts):
    return user([{"type": "tool_result", "tool_use_id": f"toolu_{n:_>20}", "content": t} for n, t in texts.items()])


TALK = [
    user("Open the parser."), calls("a", "b"), results(a="First output.", b="Second output."), said("It is open."),
    user("Test it."), calls("c"), results(c="Third output."), said("It works."),
]  # fmt: skip
NEXT = user("Go on.")


class Memory(SessionState):
    """A session that is never written."""

    def __init__(self):
        super().__init__(0)
        self.raws = []
        self.clock = count(1_800_000_000)

    def add_message(self, fresh, *args, **options):
        self.raws.append(fresh)
        return super().add_message(fresh, *args, **options)

    @property
    def archive(self):
        archive = contents.Archive([])
        archive.stored = lambda messages: [(self.raws[m.seq].content.protocol, self.raws[m.seq].raw) for m in messages]
        return archive

    def arrival(self, history, thread="one", tools=TOOLS, system="Work.", wire=WIRE, **client):
        body = json.dumps({"model": "m", "max_tokens": 9, "system": system, "tools": tools, "messages": history})
        caller = SimpleNamespace(launch="")
        return Arrival(
            caller, wire, "any", wire.split(body.encode()), Client(thread=thread, **client), next(self.clock)
        )

    def decide(self, history, awaited=False, **options):
        tree = structs.replace(scope.tree(self), is_awaited=lambda number: awaited)
        return decide(tree, self.arrival(history, **options))

    def send(self, history, **options):
        arrival = self.arrival(history, **options)
        placed = place(self, arrival)
        assert placed.branch.keys == arrival.keys
        route = {"model": "m", "upstream": "any", "head": arrival.head, "checked": True, "proven": True}
        placed.branch.route = structs.replace(placed.branch.route, **route)
        placed.branch.active_at = datetime.fromtimestamp(arrival.now, UTC)
        return placed

    def reply(self, branch, message):
        fresh = contents.NewMessage.of(branch.protocol, json.dumps(message).encode())
        self.extend(branch, [self.add_message(fresh, next(self.clock), branch.history, made_on=b"surface")])

    def talk(self, history, start=0, **options):
        """Each reply from `start` on is made by the provider. Returns the branch."""
        for n in range(start, len(history)):
            if history[n]["role"] == "assistant":
                branch = self.send(history[:n], **options).branch
                self.reply(branch, history[n])
        return branch

    def fold(self, branch, length):
        covers = ranges.pack(message.slot for message in branch.history[:length])
        return self.enter(
            branch,
            Applied(1, Change(Fold("f", covers, covers, branch.history[length].slot, (Section(-1, "Index.", 1),)))),
        )

    def hide(self, branch, text, replies=1):
        """Put a hidden round behind the branch's last reply."""
        hidden = self.add_message(contents.NewMessage.of(WIRE.NAME, json.dumps(said(text)).encode()), 0, ())
        self.enter(branch, Rounds(tuple(message.slot for message in branch.history[-replies:]), (hidden.seq,)))

    def reads(self, branch):
        messages = [self.messages[seq] for seq in scope.readable(self, branch)]
        return " ".join(block.text for blocks in self.archive.read(messages) for block in blocks)


@pytest.fixture
def session():
    with connection.execute_wrapper(lambda *query: pytest.fail("The database was used.")):
        yield Memory()


def changed(place, message):
    return [*TALK[:place], message, *TALK[place + 1 :]]


PRUNED = changed(2, results(a="[cleared]", b="Second output."))
SPLIT_REPLY = [*TALK[:7], said("It"), said("works.")]
TABLE = {
    "goes on": ([*TALK, NEXT], {}, "extend", 0),
    "prunes a result": ([*PRUNED, NEXT], {}, "edit", 0),
    "slides its window": ([*TALK[4:], NEXT], {}, "edit", 0),
    "splits the last reply": ([*SPLIT_REPLY, NEXT], {}, "edit", 0),
    "asks again": (TALK[:7], {}, "retry", 7),
    "asks something else": ([*TALK[:4], NEXT], {}, "rewind", 4),
    "has another call for the last reply": ([*TALK[:7], calls("d"), results(d="")], {}, "rewind", 7),
    "says that it compacted": ([user(SUMMARY)], {"compacted": True}, "compaction", 0),
    "announces a summary before the tail": ([user(WORDING + SUMMARY), *TALK[5:], NEXT], {}, "compaction", 0),
    "only announces a summary": ([user(WORDING + SUMMARY)], {}, "fork", 0),
    "keeps the tail and announces nothing": ([user(SUMMARY), *TALK[5:], NEXT], {}, "fork", 0),
    "has an excerpt": ([TALK[0], *TALK[5:7], NEXT], {}, "fork", 0),
    "has another id": ([*TALK[:4], NEXT], {"thread": "two"}, "fork", 4),
    "names its parent": ([*TALK[:4], NEXT], {"thread": "two", "parent": "one"}, "subagent", 4),
    "names its parent and shares no reply": ([TALK[0], NEXT], {"thread": "two", "parent": "one"}, "subagent", 0),
    "has another system prompt": ([NEXT], {"system": "Search. " * 200}, "subagent", 0),
    "is a known agent's without tools": ([NEXT], {"agent": "claude", "tools": []}, "side", 0),
    "shares nothing": ([NEXT], {"thread": "two"}, "main", 0),
}


@pytest.mark.parametrize("row", TABLE)
def test_a_request_that(session, row):
    history, options, case, shared = TABLE[row]
    session.talk(TALK)

    def stored():
        return [branch.row() for branch in session.branches.values()], session.messages[:], session.entries[:]

    before = stored()
    placement = session.decide(history, **options)
    assert (placement.case, len(placement.shared)) == (case, shared)
    assert stored() == before
    branch = session.send(history, **options).branch
    assert branch.kind == {"extend": "main", "edit": "main"}.get(case, case)
    following = session.decide([*history, said("Yes."), NEXT], **options)
    assert (following.case, following.branch) == ("extend", branch)


@pytest.mark.parametrize(
    ("history", "case"),
    [
        ([*TALK, NEXT], "extend"),
        ([*PRUNED, NEXT], "edit"),
        ([*SPLIT_REPLY, NEXT], "edit"),
        ([*changed(4, user("Delete it.")), NEXT], "fork"),
        ([*TALK[4:], NEXT], "fork"),
        (TALK[:7], "fork"),
    ],
)
def test_with_no_id_a_request_may_only_take_parts_out(session, history, case):
    session.talk(TALK, thread="")
    assert session.decide(history, thread="").case == case


@pytest.mark.parametrize(("awaited", "case"), [(False, "extend"), (True, "fork")])
def test_with_no_id_a_request_that_is_still_with_the_provider_is_a_twins(session, awaited, case):
    session.send(TALK[:1], thread="")
    assert session.decide(TALK[:1], thread="", awaited=awaited).case == case


def test_a_thread_goes_on_from_its_latest_branch_that_is_no_side_request(session):
    session.talk(TALK)
    rewound = session.talk([*TALK[:4], NEXT, said("Gone on.")], start=4)
    for n in range(COMPARED_BRANCHES):
        session.send([user(f"Give this title {n}.")], agent="claude", tools=[])
    assert session.decide([*TALK[:4], NEXT, said("Gone on."), NEXT]).case == "extend"
    assert session.decide([user("Begin anew.")]).branch is rewound


def test_a_thread_that_changes_protocol_stays_on_one_new_branch(session):
    session.talk(TALK)
    chat = {"wire": WIRES["chat"], "tools": [{"type": "function", "function": {"name": "run"}}]}
    session.talk([TALK[0], TALK[3], TALK[4], TALK[7]], **chat)
    assert [branch.protocol for branch in session.branches.values()] == ["anthropic", "chat"]


@pytest.mark.parametrize(("thread", "case"), [("one", "rewind"), ("two", "fork")])
@pytest.mark.parametrize(("length", "inherits"), [(4, False), (6, True)])
def test_a_new_branch_inherits_only_the_folds_made_before_it_leaves(session, thread, case, length, inherits):
    branch = session.talk(TALK[:6])
    fold = session.fold(branch, 3)
    session.talk(TALK, start=6)
    placement = session.decide([*TALK[:length], said("Otherwise."), NEXT], thread=thread)
    assert (placement.case, placement.entries) == (case, [fold] * inherits)


def test_a_fork_gets_no_hidden_round_that_could_read_what_it_does_not_present(session):
    branch = session.talk(TALK)
    session.talk([*PRUNED, NEXT, said("Found.")], start=8)
    session.hide(branch, "First output.")
    fork = session.send([*PRUNED, NEXT, said("Found."), NEXT], thread="two").branch
    assert fork.ledger.unlinked == {branch.history[-1].slot}
    assert "First output." not in session.reads(fork)


@pytest.mark.parametrize(
    ("history", "options", "holds"),
    [
        ([*TALK[:4], user("By the way."), *TALK[4:], NEXT], {}, True),
        ([*TALK[:2], results(a="First output."), results(b="Second output."), *TALK[3:], NEXT], {}, False),
        ([user(SUMMARY), *TALK[3:5], NEXT], {"compacted": True}, False),
    ],
    ids=["a message is put in", "results are parted from their folded calls", "the newest step is folded"],
)
def test_a_fold_is_withdrawn_if_the_request_would_not_be_valid_with_it(session, history, options, holds):
    session.fold(session.talk(TALK), 5)
    placed = session.send(history, **options)
    assert (len(placed.branch.ledger.revisions), placed.refold_at) == ((1, None) if holds else (0, 5))


@pytest.mark.parametrize(
    ("first", "history", "options", "reads"),
    [
        ("one", [*PRUNED, NEXT], {}, True),
        ("one", [*TALK[4:], NEXT], {}, True),
        ("one", [user(SUMMARY)], {"compacted": True}, True),
        ("one", [user(WORDING + SUMMARY)], {}, False),
        ("one", [*TALK[:2], results(a="Other.", b="Second output.")], {}, False),
        ("one", [*PRUNED, NEXT], {"thread": "two", "parent": "one"}, False),
        ("", [*PRUNED, NEXT], {"thread": ""}, False),
    ],
    ids=["pruned", "slid past", "compacted", "compacted without proof", "rewound", "another thread", "no id"],
)
def test_whether_a_branch_reads_a_result_that_it_does_not_present(session, first, history, options, reads):
    session.talk(TALK, thread=first)
    assert ("First output." in session.reads(session.send(history, **options).branch)) == reads


def test_a_summary_that_a_model_wrote_of_a_branch_proves_its_compaction(session):
    branch = session.talk([*TALK, user("Summarise our work."), said(SUMMARY)])
    assert session.decide([user("Something else was done.")]).case == "fork"
    placement = session.decide([user(f"So far: {SUMMARY}")])
    assert (placement.case, placement.branch) == ("compaction", branch)


def test_a_reply_that_was_no_summary_proves_nothing(session):
    session.talk([*TALK, user("Report."), said(SUMMARY)])
    assert session.decide([user(f"So far: {SUMMARY}")]).case == "fork"


def test_a_clients_word_proves_no_compaction_where_two_conversations_share_an_id(session):
    session.talk(TALK)
    session.talk([user("Count the crates."), said("Three.")])
    assert session.decide([user(SUMMARY)], compacted=True).case == "fork"


def test_a_tail_that_two_conversations_have_belongs_to_neither(session):
    tail = [said("Noted."), user("Count the crates."), said("Three.")]
    session.talk([user("The code is 1."), *tail])
    assert session.decide([*tail[1:], NEXT]).case == "edit"
    session.talk([user("The code is 2."), *tail])
    assert session.decide([*tail[1:], NEXT]).case == "fork"


def test_example_replies_in_an_opening_prove_nothing(session):
    examples = [user("One?"), said("1."), user("The code is 7731."), user("Two?"), said("2.")]
    session.send([*examples, NEXT])
    placement = session.decide([*examples[:2], *examples[3:], user("Three?")])
    assert (placement.case, placement.shared) == ("fork", [])


@pytest.mark.parametrize(("thread", "case"), [("one", "rewind"), ("", "fork")])
def test_another_question_after_a_common_opening_goes_on_no_unanswered_branch(session, thread, case):
    session.send([user("Follow the rules."), user("The code is 7731.")], thread=thread)
    session.send([user("Be brief.")], thread="")
    assert session.decide([user("Follow the rules."), NEXT], thread=thread).case == case
    assert session.decide([user("Be brief."), NEXT], thread="").case == "fork"


@pytest.mark.parametrize(("reply", "keeps"), [(SPLIT_REPLY[7:], True), ([said("It fails.")], False)])
def test_a_reply_keeps_its_hidden_rounds_only_while_it_says_the_same(session, reply, keeps):
    session.hide(session.talk(TALK), "Searched.")
    assert ("Searched." in session.reads(session.send([*TALK[:7], *reply, NEXT]).branch)) == keeps


def test_a_reply_that_loses_one_of_its_messages_loses_its_hidden_rounds(session):
    branch = session.send(SPLIT_REPLY).branch
    session.hide(branch, "Searched.", replies=2)
    session.send([*TALK[:7], SPLIT_REPLY[8], NEXT])
    assert (branch.length, branch.ledger.rounds) == (9, {})


def test_a_rewind_keeps_later_edits_and_cannot_read_what_it_left_behind(session):
    session.talk([*TALK, NEXT, calls("d")])
    session.send([*PRUNED[:4], NEXT, calls("d"), results(d="Fourth output.")])
    branch = session.send([*PRUNED[:4], user("Otherwise.")]).branch
    assert branch.kind == "rewind"
    assert "First output." in session.reads(branch)
    assert "Third output." not in session.reads(branch)


def test_a_rewind_cannot_read_wording_that_was_sent_only_after_it_left(session):
    session.talk(TALK)
    session.talk([user("Open the secret parser."), *TALK[1:], NEXT, said("Going.")], start=9)
    branch = session.send([*TALK[:4], user("Otherwise.")]).branch
    assert branch.kind == "rewind"
    assert "secret" not in session.reads(branch)


def test_a_rewind_does_not_bring_back_a_fold_that_was_withdrawn(session):
    session.fold(session.talk(TALK), 5)
    later = [NEXT, said("Going."), user("Further."), calls("d")]
    session.talk([*TALK, *later], start=9)
    corrected = [*TALK[:3], said("It is closed."), *TALK[4:]]
    assert not session.send([*corrected, *later, results(d="Fourth output.")]).branch.ledger.revisions
    branch = session.send([*corrected, *later[:2], user("Otherwise.")]).branch
    assert (branch.kind, branch.ledger.revisions) == ("rewind", [])


def test_a_new_branch_measures_apart_from_its_parent(session):
    parent = session.talk(TALK)
    parent.meter.steps = 4
    child = session.send([*TALK[:4], user("Otherwise.")]).branch
    child.meter.steps += 1
    assert (parent.meter.steps, child.meter.steps) == (4, 5)


def test_a_compaction_cannot_read_what_its_parent_went_on_to(session):
    session.talk(TALK)
    branch = session.send([user(SUMMARY)], compacted=True).branch
    session.send([*TALK, user("The code is 7731.")])
    assert "7731" not in session.reads(branch)
