"""Two people's agents do the same work. One of them also looks and tries things, and the provider cannot tell which."""

import html
import re
import uuid

import pytest
from django.urls import resolve

from sessions.services.policy import policies
from sessions.services.upstreams import registry
from tests.standin import Agent, Call, Reply
from tests.team.visitor import Visitor
from tests.work import revisions, session_of, settle

LINK = re.compile(r'(?:href|hx-get)="(/[^"#]*)')
# An index gives each message's time, and thinking is signed with the text before it.
CLOCK = re.compile(rb'\d\d-\d\d \d\d:\d\dZ|"signature": ?"[^"]*"')


class Twin:
    def __init__(self, server, provider, user, settings):
        policies.save(user.pk, settings)
        self.user = user
        self.provider = provider
        self.agent = Agent(server.url + registry.gateway_path(user, "anthropic"), session=uuid.uuid4().hex)
        self.visitor = Visitor(server.url, user)
        self.sent = []

    def turn(self, n):
        """A result of 3,300 tokens. The model also looks at its context, and once releases a result."""
        ours = [Call("context_status", {}, f"toolu_status_{n:012}")]
        if n == 3:
            ours.append(Call("context_release", {"ids": ["T3"], "reason": "Read."}, "toolu_release_000000000"))
        work = Call("run", {"lines": 300, "topic": f"part{n}"}, f"toolu_run_{n:012}")
        self.provider.requests.clear()
        self.provider.cached.clear()
        self.provider.script(Reply("Looking.", f"I need part {n}.", [work]), *[Reply(calls=ours)] * (n == 3), "Done.")
        self.agent.add(f"Do part {n}.")
        while self.agent.step()[1]:
            settle(self.user)
        settle(self.user)
        assert self.provider.refusals == []
        self.sent += [CLOCK.sub(b"", request.raw) for request in self.provider.requests]

    def press(self, action, **fields):
        answer = self.visitor.submit(f"/sessions/{session_of(self.user).pk}/{action}/", **fields)
        assert answer.status_code == 302, answer.text
        return answer.headers["location"]

    def dry_run(self):
        """With a pin and another cut tried in it."""
        self.press("dry-run")
        for change in ({"pin": 3}, {"cut": 0}):
            self.press(f"revisions/{revisions(self.user, dry_run=True)[-1].number}/rework", **change)
        return revisions(self.user, dry_run=True)[-1]

    def decide(self, verdict):
        tried = self.dry_run()
        self.visitor.submit("/approvals/decide/", revision=f"{tried.session_id}.{tried.number}", verdict=verdict)
        tried.refresh_from_db()
        assert tried.state == f"{verdict}ed"

    def look(self):
        """Follow links from the first page, to one page of each route. Returns the routes' names."""
        waiting = ["/"]
        seen = set()
        while waiting:
            path = waiting.pop()
            if path.startswith(("/static/", "/api/")) or (name := resolve(path.partition("?")[0]).url_name) in seen:
                continue
            seen.add(name)
            page = self.visitor.get(path)
            assert page.status_code < 500, path
            waiting += map(html.unescape, LINK.findall(page.text))
        return seen


@pytest.fixture
def play(server, provider, make_user):
    def both(settings, meddle, turns=9):
        untouched, touched = twins = [Twin(server, provider, make_user(), settings) for _ in range(2)]
        for n in range(turns):
            for twin in twins:
                twin.turn(n)
            meddle(touched, n)
        assert touched.sent == untouched.sent
        assert session_of(touched.user).pinned == []
        for twin in twins:
            twin.visitor.close()
        return untouched

    return both


@pytest.mark.parametrize(
    "fate", ["left", *(pytest.param(fate, marks=pytest.mark.slow) for fate in ("reject", "discard"))]
)
def test_a_dry_run_changes_no_later_request(play, fate):
    def meddle(twin, n):
        if n == 2 and fate == "left":
            twin.dry_run()
        elif n in (2, 3) and fate != "left":
            twin.decide(fate)

    untouched = play({"trigger_tokens": 20_000, "release_at_once": True}, meddle, turns=8)
    assert [one.kind for one in revisions(untouched.user, state="applied")] == ["release", "fold"]


@pytest.mark.slow
def test_no_look_at_a_page_changes_a_later_request(play):
    seen = set()

    def meddle(twin, n):
        if n == 4:
            twin.dry_run()
        if n in (4, 8):
            seen.update(twin.look())

    untouched = play({"trigger_tokens": 20_000, "reminders": True}, meddle, turns=11)
    assert revisions(untouched.user, state="applied", kind="fold")
    assert seen >= {"session", "timeline", "archive", "revision", "request", "approvals", "session-policy", "verify"}
