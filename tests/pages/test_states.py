"""Pages say what state a session is in, and who or what put it there."""

import pytest
from django.urls import reverse

from sessions.models import ModelLimit
from sessions.services.accounts import permissions
from sessions.views import labels
from tests.standin import Refused, Reply, Status
from tests.work import session_of, settle, turn


@pytest.fixture
def read(client):
    return lambda name, *arguments, **query: " ".join(client.get(reverse(name, args=arguments), query).text.split())


def test_search_shows_a_pause_once_with_its_resume(read, client, agent, provider, user):
    turn(agent, provider, topic="heron")
    session = session_of(user).pk
    resume = reverse("resume", args=[session])
    assert resume not in read("search", q="heron")
    client.post(reverse("pause", args=[session]))
    assert read("search", q="heron").count(f'action="{resume}"') == 1


def test_the_list_marks_a_session_while_its_requests_fail(read, agent, provider):
    provider.script(Status(401))
    with pytest.raises(Refused):
        agent.say("Hello.")
    assert "Requests are failing" in read("sessions")
    agent.work()
    assert "Requests are failing" not in read("sessions")


@pytest.mark.parametrize(
    ("cost", "line"),
    [
        (1.5, "25% of an estimated $2.00"),
        (2.2, "10% more than the estimated $2.00 without foldctl"),
        (2.001, "foldctl has added more than it has saved so far"),
        (21, "foldctl has added more than it has saved so far"),
    ],
)
def test_a_loss_is_not_given_as_a_negative_share(read, agent, user, cost, line):
    agent.say("Hello.")
    user.agent_sessions.update(cost=cost, baseline_cost=2)
    assert line in read("session", session_of(user).pk)


def test_a_first_request_shows_no_absurd_figures(read, agent, user):
    agent.say("Hello.")
    assert "of an estimated" not in read("overview")
    assert "The session is too short to tell." in read("session", session_of(user).pk)


def test_a_refusal_is_a_problem_and_not_the_policys_decision(read, make_agent, provider, user):
    provider.objects_to = lambda request: "stream_options" in request.body
    make_agent("chat").say("Hello.")
    page = read("timeline", session_of(user).pk, show="problems")
    assert "Refused, then accepted" in page and "by the policy" not in page


def test_a_layer_lists_what_was_learned_about_its_own_models(read, agent, user):
    agent.say("Hello.")
    for model in (agent.model, "house-model"):
        ModelLimit.objects.create(owner=user, upstream="anthropic", model=model, refuses_options=True)

    def listed(page):
        return [model for model in (agent.model, "house-model") if f"<code>{model}</code> · anthropic" in page]

    assert listed(read("policy")) == [agent.model, "house-model"]
    assert listed(read("policy", model="house-*")) == ["house-model"]
    assert listed(read("session-policy", session_of(user).pk)) == [agent.model]


def test_a_subscriber_without_the_tools_is_told_how_to_get_them(read, make_agent, provider, user):
    turn(make_agent(headers={"authorization": "Bearer sk-ant-oat01-x"}), provider)
    assert "the agent gets the tools from foldctl run" in read("session", session_of(user).pk)


def test_a_summary_that_a_person_asked_for_does_not_vanish(read, client, agent, provider, summarizer, policy, user):
    policy(mode="review")
    turn(agent, provider, steps=8)
    session = session_of(user)
    client.post(reverse("dry-run", args=[session.pk]))
    client.post(reverse("decide"), {"revision": f"{session.pk}.1", "verdict": "approve"})
    client.post(reverse("compact", args=[session.pk]))
    settle(user)
    agent.say("Next.")
    assert session.revisions.get(kind="summary").state == "superseded"
    assert "another revision applied first" in read("timeline", session.pk)


@pytest.mark.parametrize("answer", [Status(400), Reply("Half a", cut_short=True), Reply(" ")])
@pytest.mark.slow
def test_a_failed_summary_is_told_once_and_in_words(read, client, agent, provider, summarizer, user, answer):
    turn(agent, provider, steps=5)
    session = session_of(user)
    summarizer.script(answer)
    client.post(reverse("compact", args=[session.pk]))
    settle(user)
    overview = read("overview")
    assert "A job failed" in overview and "Summary failed" not in overview
    assert f"· {labels.REASONS[session.events.get(kind='summary-failed').reason]}" in read("timeline", session.pk)


def test_releases_that_are_proposed_are_not_offered_again(read, client, agent, provider, policy, user):
    policy(mode="review")
    turn(agent, provider)
    session = session_of(user).pk
    client.post(reverse("release", args=[session]), {"item": "T3"})
    page = read("session", session)
    assert "A proposal awaits your approval" in page and "Propose the releases now" not in page


def test_another_persons_subscription_does_not_change_my_unit(visit, make_agent, make_user, user):
    make_agent(headers={"authorization": "Bearer sk-ant-oat01-x"}).say("Hello.")
    other = make_user()
    permissions.share(session_of(user), user, other.username, "view")
    assert [visit(each).get("/").context["subscribed"] for each in (user, other)] == [True, False]
