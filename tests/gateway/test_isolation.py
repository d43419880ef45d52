"""Invariants 11 and 12: conversations stay apart however alike they are, and the client's bytes win."""

import json
import os
import random
import re
import uuid
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor

import pytest

from sessions.models import Session
from sessions.protocols import WIRES
from sessions.protocols.jsonbytes import dumps
from sessions.services.archive.contents import parse
from sessions.services.retention import deletion
from sessions.services.transfer import exports, verification
from tests.standin import Agent, Call, Reply
from tests.work import SMALL, events, extends, fold, revisions, session_of, settle, step, turn

PROTOCOLS = ("anthropic", "chat", "responses")
OPENING = "Audit the accounts."
SHARED = "one-for-all"
CANNED = "Thank you. " + "We have received your request and will look into it with care. " * 8
ACTS = ("work", "work", "work", "look", "rewind", "prune", "slide", "remind", "edit", "delete")
MARKER = re.compile(r"(marker[a-z]+)-\d+")
QUOTED = re.compile("⟦.*?⟧", re.DOTALL)


@pytest.fixture(autouse=True)
def whole(policy, provider, user):
    policy(**SMALL)
    yield
    assert provider.refusals == []
    assert not events(user, "error", "archive-failed")
    for session in Session.objects.filter(owner=user):
        assert verification.verify(session).problems == []


def exported(session):
    return b"".join(exports.export_lines(session)).decode()


def sessions(user):
    return list(Session.objects.filter(owner=user).order_by("pk"))


def search(query):
    return Reply(calls=[Call("context_search", {"query": query, "limit": 20})])


def expand(name):
    return Reply(calls=[Call("context_expand", {"id": name})])


def replace(agent, old, new):
    assert old in json.dumps(agent.history)
    agent.history[:] = json.loads(json.dumps(agent.history).replace(old, new))


class Twin(Agent):
    """One of many that open alike and get the same replies and call ids. Only its marker tells it from the others."""

    def __init__(self, url, protocol, marker, session):
        super().__init__(url, protocol, session=session, tools={"run": self.run})
        self.headers["x-marker"] = self.marker = marker
        self.protocol = protocol
        self.script = deque()
        self.bodies = []
        self.planted = 0
        self.reminder = None

    def plant(self):
        self.planted += 1
        return f"{self.marker}-{self.planted}"

    def run(self, arguments):
        return self.plant() + " is the balance.\n" + "The ledger has nothing else to report today.\n" * 90

    def body(self):
        body = super().body()
        if self.reminder:
            body["input" if self.protocol == "responses" else "messages"].append(self.voice.user(self.plant()))
        return body

    def send(self, body):
        self.bodies.append(body)
        return super().send(body)

    def work_on(self, steps, text="Go on."):
        ids = (f"functions.run:{len(self.calls) + n}" for n in range(steps))
        self.script += [*(Reply(calls=[Call("run", {}, each)]) for each in ids), CANNED]
        self.say(text)

    def act(self, name, n, user):
        self.reminder = name == "remind"
        match name:
            case "look":
                self.script += [search("marker"), *(expand(f"§{kind}{n * 2}§") for kind in "TU"), expand("f1-6")]
            case "rewind" if len(self.turns) > 2:
                self.rewind(min(n, len(self.turns) - 1))
            case "prune":
                self.prune(self.calls[n % len(self.calls)][0])
            case "slide" if len(self.turns) > 2:
                gone = self.turns[2] - self.turns[1]
                del self.history[self.turns[1] : self.turns[2]]
                self.turns = [0, *(place - gone for place in self.turns[2:])]
            case "edit":
                said = [found[0] for found in MARKER.finditer(json.dumps(self.history))]
                replace(self, said[n % len(said)] + " ", self.plant() + " ")
            case "delete":
                own = [session for session in sessions(user) if self.marker in exported(session)]
                if own[-1].key != SHARED:
                    deletion.delete(own[-1], user)
        self.work_on(1 + n % 3, "Go on." if n % 2 else f"{self.plant()} matters.")

    def check(self, body, request):
        """All that is not folded goes out as it was sent, in order."""
        assert set(MARKER.findall(request.text)) <= {self.marker}
        blocks = [
            block
            for raw in WIRES[self.protocol].split(dumps(body)).messages
            for block in parse(self.protocol, raw).blocks
        ]
        sent = traces(blocks)
        ours = {piece.call for piece in request.of("call") if piece.name.startswith("context_")}
        forwarded = traces(piece for piece in request.pieces if piece.call not in ours)
        if "[fold-index]" in request.text:
            remaining = iter(sent)
            assert all(trace in remaining for trace in forwarded)
            assert blocks[-1].text in request.text
        else:
            assert forwarded == sent


def traces(blocks):
    texts = (f"{block.call} {QUOTED.sub('', block.text)}" for block in blocks)
    return [found[0] for text in texts for found in re.finditer(r"marker[a-z]+-\d+|functions\.run:\d+|cleared", text)]


@pytest.mark.parametrize(
    "protocol", [PROTOCOLS[0], *(pytest.param(name, marks=pytest.mark.slow) for name in PROTOCOLS[1:])]
)
@pytest.mark.parametrize("seed", range(int(os.environ.get("TEST_SEEDS", 1))))
def test_look_alike_conversations_stay_apart(gateway, provider, policy, user, protocol, seed):
    """Two have ids of their own, two have none, and three are sub-agents under one id."""
    policy(window=12_000 if protocol == "anthropic" else 8_000)
    url = gateway("anthropic" if protocol == "anthropic" else "openai")
    ids = {"a": "own", "b": "another", "c": None, "d": None, "e": SHARED, "f": SHARED, "g": SHARED}
    twins = {f"marker{c}": Twin(url, protocol, f"marker{c}", session) for c, session in ids.items()}
    provider.default = lambda request: twins[request.headers["x-marker"]].script.popleft()
    plays = {name: random.Random(f"{protocol}{seed}{name}") for name in twins}
    acts = {name: ["work", *chance.sample(ACTS, len(ACTS))] for name, chance in plays.items()}

    def play(name, number):
        twin = twins[name]
        act = acts[name][number]
        if act != "delete":
            twin.act(act, plays[name].randint(1, 6), user)

    with ThreadPoolExecutor(len(twins)) as pool:
        list(pool.map(lambda twin: twin.work_on(1, OPENING), twins.values()))
        for number in range(len(ACTS) + 1):
            list(pool.map(play, twins, [number] * len(twins)))
            settle(user)
            for name in (name for name in twins if acts[name][number] == "delete"):
                twins[name].act("delete", 2, user)

    for name, twin in twins.items():
        requests = [request for request in provider.requests if request.headers["x-marker"] == name]
        first_rounds = [r for r in requests if not any(piece.call in hidden_calls(r) for piece in r.fresh)]
        for body, request in zip(twin.bodies, first_rounds, strict=True):
            twin.check(body, request)
        assert all(set(MARKER.findall(request.text)) <= {name} for request in requests)
        assert any(name in result for request in requests for result in request.results_of("context_search"))
    folded = Counter(request.headers["x-marker"] for request in provider.requests if "[fold-index]" in request.text)
    assert folded.keys() == twins.keys()
    for session in sessions(user):
        assert len(set(MARKER.findall(exported(session)))) <= (3 if session.key == SHARED else 1)
    assert sum(bool(session.key) for session in sessions(user)) == 3


def hidden_calls(request):
    return {piece.call for piece in request.of("call") if piece.name.startswith("context_")}


@pytest.mark.parametrize("session", [None, "named"])
def test_a_reminder_that_the_client_does_not_keep_stops_no_fold(make_agent, provider, user, session):
    agent = make_agent("chat", session=session)
    agent.add("Do the work.")
    for n in range(14):
        provider.script(step(topic=f"topic{n}"))
        agent.add(f"It is 12:{n:02}.")
        place = agent.turns.pop()
        agent.step()
        del agent.history[place]
        settle(user)
    assert "[fold-index]" in provider.last.text
    assert re.findall(r"It is 12:\d+", provider.last.text) == ["It is 12:13"]
    assert session_of(user).branches.count() == 1
    assert not revisions(user, state="superseded")


def test_a_slid_window_stays_on_its_branch_and_is_still_found(agent, provider, user):
    agent.say("Watch.")
    for n in range(6):
        turn(agent, provider, f"Poll {n}.", steps=1, lines=2, topic=f"poll{n}-")
        del agent.history[2:-4]
    provider.script(search("poll0-0 line 1"), "Found.")
    agent.say("What came first?")
    assert "poll0-0 line 1" in provider.last.results_of("context_search")[0]
    assert "Poll 0." not in provider.last.text
    assert session_of(user).branches.count() == 1


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("turns_later", [0, 1])
def test_an_edited_reply_goes_out_as_edited_although_it_had_a_hidden_round(make_agent, provider, protocol, turns_later):
    agent = make_agent(protocol)
    provider.script(Reply(thinking="Look.", calls=search("IBAN").calls), Reply("Pay 9,000.", thinking="Sure."))
    agent.say("Draft it.")
    for _ in range(turns_later):
        agent.say("Wait.")
    replace(agent, "9,000", "900")
    agent.say("Do that.")
    assert "Pay 900." in provider.last.text
    assert "9,000" not in provider.last.text


@pytest.mark.parametrize("session", [None, "named"])
def test_words_corrected_inside_a_fold_are_not_quoted_as_they_were(make_agent, provider, user, session):
    agent = make_agent(session=session)
    fold(agent, provider, user, "early")
    assert "Looking at early0_1." in provider.last.text
    replace(agent, "Looking at early0_1.", "Something else.")
    agent.say("Go on.")
    assert "Something else." in provider.last.text
    assert "Looking at early0_1." not in provider.last.text
    assert "[fold-index]" in provider.last.text or not session


@pytest.mark.parametrize("session", [None, "another"])
def test_a_fork_is_a_session_of_its_own_that_keeps_the_fold_the_ids_and_the_cache(
    agent, provider, user, policy, session
):
    agent.say("First.")
    agent.say("Second.")
    agent.rewind()  # so that the two sessions number their messages differently
    provider.script(search("nothing"), "None.")
    agent.say("Look.")
    fold(agent, provider, user, "early")
    policy(window=100_000)
    settle(user)
    provider.script(search("early0_0 line 149"), "Seen.")
    agent.say("Once more.")
    original_hits = provider.last.results_of("context_search")[-1]
    agent.say("And again.")
    before = provider.last
    twin = agent.fork(session)
    if not session:
        del twin.headers["x-foldctl-session"]
    agent.say("Only on the original.")
    tier = re.search(r"tier=(\S+)", before.text)[1]
    provider.script(search("Only on the"), search("early0_0 line 149"), expand(tier), "Seen.")
    twin.say("Only on the fork.")
    own, old = provider.last.results_of("context_search")[-2:]
    assert extends(provider.last, before) and provider.requests[-4].usage.read >= before.tokens - 100
    assert "Only on the fork" in own and "original" not in provider.last.text
    item = re.search(r"§T\d+§", old)[0]
    assert item in provider.last.results_of("context_expand")[0]
    assert item in original_hits
    first, second = sessions(user)
    assert "Only on the fork" not in exported(first) and "Only on the original" not in exported(second)
    deletion.delete(first, user)
    policy(**SMALL)
    fold(twin, provider, user)
    assert not second.messages.filter(redacted=True).exists()


def test_a_fork_gets_no_fold_that_quotes_what_it_does_not_present(agent, provider, user):
    fold(agent, provider, user, "early")
    for call, *_ in agent.calls:
        agent.prune(call)
    agent.say("Go on.")
    assert "all is well here⟧" in provider.last.text
    provider.script(search("line 149"), "None.")
    agent.fork("another").say("And on.")
    assert "all is well" not in provider.last.text


def test_a_sub_agent_cannot_read_its_parent_or_a_sibling(make_agent, provider):
    header = {"x-claude-code-session-id": uuid.uuid4().hex}
    make_agent(session=None, headers=header).say("The parent's secret.")
    for name in ("one", "two"):
        provider.script(CANNED, search("secret"), *(expand(f"§U{n}§") for n in range(1, 6)), "Done.")
        helper = make_agent(session=None, headers=header | {"x-claude-code-agent-id": name})
        helper.say(f"The secret of {name}.")
        helper.say("Look around.")
    assert "secret of two" in provider.last.results_of("context_search")[0]
    assert "parent" not in provider.last.text and "secret of one" not in provider.last.text


def test_with_no_id_a_pruned_history_goes_on_and_loses_what_it_pruned(make_agent, provider, user):
    agent = make_agent(session=None)
    fold(agent, provider, user, "early")
    agent.prune(agent.calls[0][0])
    provider.script(search("early0_0 line"), "None.")
    agent.say("Go on.")
    assert "early0_0 line 0" not in provider.last.text and "[fold-index]" in provider.last.text
    assert [event.reason for event in events(user, "undone")] == ["client_edit"]
    assert len(sessions(user)) == 1


def test_with_no_id_a_compacted_history_is_a_new_session_whose_content_is_stored_once(make_agent, provider, user):
    agent = make_agent("chat", session=None)
    for n in range(3):
        turn(agent, provider, f"Task {n}.", steps=1, lines=3, topic=f"early{n}-")
    agent.compact("So far, so good.", keep=1)
    provider.script(search("early0"), "None.")
    agent.say("Go on.")
    assert "early0" not in provider.last.results_of("context_search")[0]
    first, second = ({*session.messages.values_list("content", flat=True)} for session in sessions(user))
    assert len(first & second) >= 2


def test_a_batch_larger_than_the_list_of_candidates_keeps_one_session_each(make_agent, provider, user):
    provider.default = CANNED
    agents = [make_agent("chat", session=None) for _ in range(12)]
    for text in (OPENING, "Item {}.", "Thanks."):
        for n, agent in enumerate(agents):
            agent.say(text.format(n))
    assert [session.calls for session in sessions(user)] == [3] * 12


@pytest.mark.parametrize("named", [True, False])
def test_deleting_one_session_blanks_no_other(make_agent, provider, user, named):
    def conversation(secret):
        agent = make_agent("chat", session=secret if named else None, tools={"run": lambda _: secret})
        provider.script(*(Reply(calls=[Call("run", {}, f"functions.run:{n}0")]) for n in range(3)), CANNED)
        agent.say(OPENING)
        return agent

    conversation("first")
    deletion.delete(session_of(user), user)
    other = conversation("second")
    [session] = sessions(user)
    session.delete()  # as if it had begun elsewhere, and now joined midway
    other.say("Go on.")
    assert not session_of(user).messages.filter(redacted=True).exists()


def test_chains_of_held_responses_are_sessions_of_their_own(make_agent, provider, user):
    agents = [make_agent("responses", session=None, stream=False, tools={}) for _ in range(2)]
    for _ in range(3):
        for n, agent in enumerate(agents):
            agent.say(f"Words of chain {n}.")
            agent.history = []
            agent.fields = {"previous_response_id": json.loads(agent.received)["id"]}
    assert [session.calls for session in sessions(user)] == [3, 3]
    assert [set(re.findall(r"chain (\d)", exported(session))) for session in sessions(user)] == [{"0"}, {"1"}]
