"""Conversations that the released version took for one, and what it stored of deletions and limits."""

import json

import pytest
from msgspec import structs

from sessions.models import Revision
from sessions.services.archive import store
from sessions.services.revisions import reviews
from tests import released
from tests.standin import Agent, Call, Reply
from tests.work import SMALL, events, extends, revisions, session_of, settle, turn

MODEL = {"model": "house-model", "fields": {"max_tokens": 1_000}}


class Person(Agent):
    def __init__(self, url, name, session):
        super().__init__(url, "chat", session=session, tools={"run": self.run}, **MODEL)
        self.name = name

    def run(self, arguments):
        return "".join(f"{self.name}_secret_{len(self.calls)}_{n} is in the file\n" for n in range(120))

    def work_on(self, provider, steps):
        """The provider numbers every conversation's calls alike."""
        calls = (Call("run", {"path": "f.py"}, f"functions.bash:{len(self.calls) + n + 10}") for n in range(steps))
        provider.script(*(Reply(f"{self.name} step.", calls=[call]) for call in calls), "Done.")
        self.say(f"Work for {self.name}.")


def set_policy(old, **settings):
    owner = "from django.contrib.auth.models import User\nowner = User.objects.get().pk\n"
    old.python(f"{owner}from sessions.services.policy import policies\npolicies.save(owner, {settings})")


@pytest.fixture(scope="module")
def upgraded(standins, tmp_path_factory):
    provider = standins[0]
    provider.reset(window=14_000)
    people = {}
    with released.server(tmp_path_factory.mktemp("home"), **provider.env) as old:
        url = old.command("url", "openai").stdout.strip()
        for kind, owner in enumerate(("named", "nameless")):
            alice, bob = (
                Person(url, name, f"{owner}-{name}" if owner == "named" else None) for name in ("alice", "bob")
            )
            alice.calls = [None] * 100 * kind
            alice.work_on(provider, 14)
            bob.history = json.loads(json.dumps(alice.history).replace("alice", "bob"))
            bob.calls = alice.calls[:]
            set_policy(old, timing="threshold", trigger_tokens=10**6)  # a new fold would be made from bob's own text
            bob.work_on(provider, 1)
            set_policy(old)
            assert "alice" in provider.last.text
            people[owner] = alice, bob
        carol = people["alone"] = Person(url, "carol", "carol")
        carol.calls = [None] * 200
        carol.work_on(provider, 14)
        people["carol's last"] = provider.last
        dave = people["deleted"] = Person(url, "dave", "dave")
        dave.calls = [None] * 300
        dave.work_on(provider, 2)
        old.command("delete", 4, "--yes")
    with released.successor(old) as new:
        yield new, people
        assert new.command("verify").stdout.startswith("Whole")


@pytest.mark.parametrize("owner", ["named", "nameless"])
@pytest.mark.slow
def test_a_merged_session_no_longer_reads_across(upgraded, provider, owner):
    alice, bob = upgraded[1][owner]
    looks = [Call("context_search", {"query": "secret"}), *(Call("context_expand", {"id": f"T{n}"}) for n in range(9))]
    for person, other in ((bob, alice), (alice, bob)):
        provider.script(Reply(calls=looks), "Seen.")
        person.say("Look back.")
        assert f"{person.name}_secret" in provider.last.results_of("context_search")[0]
        assert other.name not in provider.last.text
        if person is bob:
            assert "[fold-index]" in provider.last.text
    assert provider.refusals == []


@pytest.mark.slow
def test_the_replacement_is_on_record_and_the_rest_is_as_it_was(upgraded, provider):
    server, people = upgraded
    people["named"][1].say("Go on.")
    people["alone"].say("Go on.")
    assert extends(provider.last, people["carol's last"])
    people["deleted"].say("Go on.")
    lines = list(map(json.loads, server.command("export", "--all").stdout.splitlines()))
    marks = {(line["mark"], line["reason"]) for line in lines if line["type"] == "event"}
    assert {("undone", "foreign_text"), ("folded", "refold")} <= marks
    assert "dave_secret" not in json.dumps(lines)
    assert [line["limit"] for line in lines if line.get("key") == "carol"] == [None]


def test_a_waiting_fold_that_quotes_what_its_conversation_may_not_read_is_dropped(make_agent, provider, policy, user):
    policy(**SMALL, mode="review")
    agent = make_agent(session=None)
    turn(agent, provider, steps=9, topic="early")
    settle(user)
    agent.prune(agent.calls[0][0])
    agent.say("Go on.")
    settle(user)
    [proposal] = revisions(user, state="proposed")
    # As the first release left a fold that it had handed from one conversation to a look-alike.
    with store.editing(session_of(user).pk) as state:
        branch = state.touch(state.branch())
        branch.route = structs.replace(branch.route, checked=False)
        Revision.objects.filter(pk=proposal.pk).update(entries=len(branch.ledger.entries))
    store.forget(state.id)
    reviews.approve(proposal, user)
    agent.say("Next.")
    assert "[fold-index]" not in provider.last.text
    assert [event.reason for event in events(user, "superseded")] == ["foreign_text"]
