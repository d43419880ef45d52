"""The baseline behind "Saved", against a client that does the same work direct and compacts by itself."""

import json
import time
import uuid

import pytest

from sessions import vocab
from sessions.engine.conditions.meter import Usage
from sessions.engine.conditions.policy import Policy
from sessions.models import Request
from sessions.services.policy import catalog
from sessions.services.policy.providers import Model
from tests.standin import Agent, Call, Reply
from tests.work import settle

OPUS = "claude-opus-5-5"
HAIKU = "claude-haiku-4-5"
SCALES = {OPUS: 3.9, HAIKU: 2.9}  # the two count tokens differently
WINDOWS = {OPUS: 216_384, HAIKU: 116_384}
RESERVE = 16_384  # pi compacts this far below its window
LINES = 500  # about 20,000 tokens on Opus


class Client:
    """Works like pi: before a request that would pass its limit, it has its history summarised."""

    def __init__(self, agent, provider, user):
        self.user = user
        self.agent = agent
        self.provider = provider
        self.calls = []
        self.compactions = 0
        self.share = 0.9  # of its limit, where it compacts. The baseline takes it to be this much early.
        self.size = 0  # of the next prompt, by the last usage and a count of what has been added
        self.use(OPUS)

    @property
    def line(self):
        return self.share * (WINDOWS[self.agent.model] - RESERVE)

    def use(self, model):
        self.size *= SCALES[model] / SCALES[self.agent.model]
        self.agent.model = model
        self.agent.headers |= {"x-foldctl-agent": "pi", "x-foldctl-window": str(WINDOWS[model])}

    def work(self, turns):
        for _ in range(turns):
            self.agent.add("Carry on.")
            self._step(Reply(calls=[Call("run", {"lines": LINES, "topic": "parser"})]))
            self._step(Reply("Done."))

    def compact(self):
        scale = SCALES[self.agent.model]
        self.agent.add("Summarise our work.")
        self._send(Reply("word " * round(4_000 / scale)))
        self.agent.compact(f"{uuid.uuid4()} " + "word " * round((4_000 + min(20_000, self.line / 5)) / scale))
        self.compactions += 1

    def _step(self, reply):
        if self.size > self.line:
            self.compact()
        self._send(reply)

    def _send(self, reply):
        self.provider.scale = scale = SCALES[self.agent.model]
        self.provider.script(reply)
        self.agent.step()
        settle(self.user)
        usage = self.provider.last.usage
        self.calls.append((self.agent.model, Usage(usage.prompt, usage.read, usage.written, usage.output)))
        self.size = usage.prompt + scale * vocab.count(str(self.agent.history[-1]))

    def bill(self, start=0):
        return sum(catalog.cost(Model(model), Policy(), usage, time.time()) for model, usage in self.calls[start:])


class Pair:
    def __init__(self, make_agent, provider, user):
        self.user = user
        self.direct = Client(Agent(provider.url, stream=False, system="You work direct."), provider, user)
        self.folded = Client(make_agent(stream=False, system="You are folded."), provider, user)

    def do(self, action):
        """Returns the direct client's bill for it, and the baseline's."""
        start = len(self.direct.calls)
        requests = Request.objects.filter(session__owner=self.user)
        known = list(requests.values_list("pk", flat=True))
        action(self.direct)
        action(self.folded)
        return self.direct.bill(start), sum(each.baseline_cost for each in requests.exclude(pk__in=known))

    def prompts(self):
        """The last, as the direct client sent it and as the baseline has it."""
        return self.direct.calls[-1][1].prompt, Request.objects.filter(session__owner=self.user).latest("pk").baseline


@pytest.fixture
def pair(make_agent, provider, user, policy):
    policy(trigger_tokens=50_000, target_tokens=30_000)  # a small window would also be the baseline's
    return Pair(make_agent, provider, user)


def switch(model, turns=1):
    return lambda client: (client.use(model), client.work(turns))


def resume(client):
    """As a resumed agent does, it puts a notice before the history that it had."""
    client.agent.history.insert(0, client.agent.voice.user("<system-reminder>It is a new day.</system-reminder>"))
    client.agent.turns = [place + 1 for place in client.agent.turns]
    client.work(1)


def fork(client):
    client.agent = client.agent.fork(uuid.uuid4().hex)
    client.work(1)


def rewind(client):
    client.agent.rewind()
    client.agent.add("Try another way.")
    client.work(1)


def assert_close(figures, within=0.05):
    direct, baseline = figures
    assert baseline == pytest.approx(direct, rel=within)


def test_it_follows_the_client_through_switches_a_resume_a_rewind_and_a_fork(pair):
    assert_close(pair.do(lambda client: client.work(11)))
    assert (pair.direct.compactions, pair.folded.compactions) == (1, 0)
    for action in (switch(HAIKU), switch(OPUS), resume, switch(OPUS), rewind, fork):
        assert_close(pair.do(action))
        assert_close(pair.prompts())


def test_a_switch_to_a_smaller_window_compacts_once_and_on_a_cold_cache(pair):
    pair.do(lambda client: client.work(7))
    assert_close(pair.do(switch(HAIKU)))
    assert (pair.direct.compactions, pair.folded.compactions) == (1, 0)
    assert_close(pair.do(switch(OPUS)))
    assert_close(pair.prompts())


def test_the_clients_own_compaction_replaces_the_estimated_ones(pair):
    pair.do(lambda client: client.work(11))
    pair.do(Client.compact)
    assert_close(pair.do(lambda client: client.work(2)))
    assert_close(pair.prompts())


def test_a_client_that_compacts_at_the_last_moment_pays_a_little_more_than_the_baseline(pair):
    pair.direct.share = 1
    direct, baseline = pair.do(lambda client: client.work(20))
    assert 0.9 * direct < baseline < direct


@pytest.mark.parametrize("mode", ["auto", "review"])  # with a fold after the rounds, and with none
def test_an_answer_that_follows_hidden_rounds_would_have_been_written_without_them(pair, provider, policy, mode):
    policy(mode=mode)

    def answer(client):
        if client is pair.folded:
            provider.script(*(Reply(calls=[Call("context_search", {"query": word})]) for word in ("parser", "line")))
        client.agent.add("Explain it all.")
        client._step(Reply("word " * 1_000))

    pair.do(lambda client: client.work(4))
    assert_close(pair.do(answer))
    assert Request.objects.filter(session__owner=pair.user, purpose="round").count() == 2
    assert_close(pair.do(lambda client: client.work(1)))


def test_a_history_first_seen_far_past_the_limit_was_compacted_long_ago(pair, provider, monkeypatch):
    monkeypatch.setitem(SCALES, OPUS, 1.0)  # foldctl has had no usage to tell it otherwise
    monkeypatch.setitem(WINDOWS, OPUS, 136_384)
    pair.direct.use(OPUS)
    pair.folded.use(OPUS)
    pair.direct.work(30)
    assert pair.direct.compactions == 1
    earlier = Agent(provider.url, stream=False)
    provider.script(Reply(calls=[Call("run", {"lines": LINES, "topic": "parser"})]), "Done.")
    earlier.say("Carry on.")
    turn = json.dumps(earlier.history)
    pair.folded.agent.history = [each for n in range(30) for each in json.loads(turn.replace("toolu_", f"toolu_{n}"))]
    provider.cached.clear()
    assert_close(pair.do(lambda client: client.work(1)))
    assert_close(pair.prompts())


def test_a_step_that_only_looks_something_up_over_mcp_is_not_in_the_baseline(make_agent, provider, user):
    agent = make_agent(tools={"mcp__fold__context_search": lambda arguments: "hit " * 3_000})
    agent.say("Hello.")
    provider.script(Reply(calls=[Call("mcp__fold__context_search", {"query": "parser"})]), "Found.")
    agent.say("Look it up.")
    agent.say("Thanks.")
    _, asking, after, later = Request.objects.filter(session__owner=user).order_by("pk")
    assert (asking.baseline, after.baseline) == (asking.prompt, 0)
    assert later.baseline == pytest.approx(later.prompt - 3_000, abs=100)


@pytest.mark.slow
def test_a_compaction_stands_when_the_client_returns_to_an_earlier_branch(pair):
    client = pair.folded
    agent = client.agent
    for n in range(7):
        agent.add("Here is more.")
        agent.history.append({"role": "system", "content": f"Notice {n}"})
        client._step(Reply("Noted."))
        client.work(1)
    with_notices = agent.history
    agent.history = []
    for message in with_notices:  # Claude Code sends Haiku each notice inside the message before it
        if message["role"] == "system":
            message = agent.voice.user(f"Here is more.<system-reminder>{message['content']}</system-reminder>")
            agent.history.pop()
        agent.history.append(message)
    switch(HAIKU, turns=2)(client)
    agent.history = with_notices + agent.history[-8:]
    switch(OPUS)(client)
    requests = list(Request.objects.filter(session__owner=pair.user).order_by("pk"))
    assert requests[-1].branch_id == requests[0].branch_id != requests[-3].branch_id
    assert requests[-1].baseline < 0.8 * requests[20].baseline
