import json

import pytest
from django.db.models import F
from django.urls import reverse
from django.utils import timezone
from typer.testing import CliRunner

from foldctl.cli.simulate import app
from sessions.errors import Refused
from sessions.models import Event, Revision, Session
from sessions.services.policy import policies
from sessions.services.reports.costs import savings, simulations
from sessions.services.reports.costs.cost_scopes import Scope
from sessions.services.transfer import imports
from tests.costs.scripts import Billed, words
from tests.logs.samples import Claude, text, write
from tests.standin import Agent
from tests.work import session_of, settle, step, turn

OFF = {"mode": "off"}
BALANCED = {"preset": "balanced"}


def work(log, name, steps):
    for n in range(steps):
        log.step(f"{name}{n}", "\n".join(f"case {n} part {line} ran and passed in time" for line in range(80)))


def stored(user, tmp_path, log, head=1_000, scale=1.0):
    """With usage that follows the text, as a provider's does."""
    prompt = head
    for record in log.records:
        if record["type"] == "assistant":
            record["message"]["usage"] |= {"cache_read_input_tokens": round(prompt) - 100}
            prompt += scale * 980
    return load(user, tmp_path, log)


def load(user, tmp_path, log):
    write(tmp_path / "log.jsonl", log.records)
    report = imports.ImportReport()
    imports.import_files(user.pk, imports.find([tmp_path], report), report, lambda done, total: None)
    return Session.objects.get(owner=user)


@pytest.fixture
def log():
    log = Claude()
    log.user("Port the parser.")
    return log


def test_policies_are_compared_on_an_imported_session_and_nothing_is_written(user, tmp_path, log):
    work(log, "a", 70)
    session = stored(user, tmp_path, log)
    events = Event.objects.filter(session=session).count()
    off, balanced = simulations.simulate_session(session, {"off": OFF, "balanced": BALANCED}).values()
    assert len(off.steps) == len(balanced.steps) == 70 and off.priced
    assert balanced.revisions and balanced.bill < off.bill == pytest.approx(balanced.baseline_bill, rel=0.02)
    assert Session.objects.get(pk=session.pk).version == session.version
    assert Event.objects.filter(session=session).count() == events
    assert not Revision.objects.filter(session=session).exists()


def test_recorded_usage_supplies_the_system_prompt_that_the_log_leaves_out_and_the_scale(user, tmp_path, log):
    work(log, "a", 20)
    session = stored(user, tmp_path, log, head=24_000, scale=1.5)
    outcomes = simulations.simulate_session(session, {"off": OFF})
    recorded = list(session.requests.order_by("length").values_list("prompt", flat=True))
    assert [step.prompt for step in outcomes["off"].steps] == pytest.approx(recorded, rel=0.01)


def test_a_session_is_followed_through_a_compaction_and_past_a_rewind(user, tmp_path, log):
    work(log, "a", 3)
    point = log.last
    work(log, "abandoned", 2)
    log.user("No, the other way.", parentUuid=point)
    work(log, "b", 4)
    log.compact("The work so far.")
    work(log, "c", 5)
    log.reply("end", text("Done."))
    steps = simulations.simulate_session(stored(user, tmp_path, log), {"off": OFF})["off"].steps
    assert len(steps) == len({step.seq for step in steps}) == 3 + 4 + 5 + 1


def test_a_bad_setting_is_named(user, tmp_path, log):
    work(log, "a", 1)
    with pytest.raises(policies.InvalidPolicy, match="index_tokens"):
        simulations.simulate_session(stored(user, tmp_path, log), {"mine": {"index_tokens": "many"}})


def test_the_simulation_of_a_live_session_revises_exactly_where_the_gateway_did(agent, provider, user, policy):
    policy(notice_min_tokens=10_000)  # an id notice is not simulated
    policy(short_session_steps=8, revision_cost_tokens=0, min_fold_tokens=4_000, index_tokens=3_000)
    for n in range(11):
        agent.add(f"Wish number {n}.")
        for reply in (step(300), step(200), "Done."):
            provider.script(reply)
            agent.step()
            settle(user)
    session = session_of(user)
    live = [n for n, request in enumerate(session.requests.order_by("pk")) if request.revised]
    outcome = simulations.simulate_session(session, {"now": None})["now"]
    assert len(live) >= 2 and [revised.step for revised in outcome.revisions] == live


def test_a_session_that_joined_midway_is_simulated_on_its_providers_scale(make_agent, provider, user):
    provider.scale = 1.75
    direct = Agent(provider.url)
    turn(direct, provider, steps=6, lines=300)
    agent = make_agent()
    agent.history = direct.history
    agent.say("Go on.")
    steps = simulations.simulate_session(session_of(user), {"off": OFF})["off"].steps
    assert steps[-1].prompt == pytest.approx(provider.last.tokens, rel=0.1)
    assert steps[0].prompt < steps[-1].prompt / 10


def test_the_command_compares_a_preset_with_a_file_and_names_what_it_cannot_read(server, user, tmp_path, log):
    work(log, "a", 40)
    session = stored(user, tmp_path, log)
    file = tmp_path / "mine.json"
    file.write_text(json.dumps({"trigger_tokens": 15_000}))
    options = [str(session.pk), "--user", user.username, "--policy", "cautious", "--policy", str(file)]
    cautious, mine = map(json.loads, server.command("simulate", *options, "--json").stdout.splitlines())
    assert (cautious["revisions"], cautious["steps"]) == ([], 40)
    assert mine["peak_prompt"] < 18_000 < cautious["peak_prompt"] and mine["revisions"][0]["cause"] == "trigger"
    assert f"${mine['bill']:.2f}" in CliRunner().invoke(app, options).stdout
    with pytest.raises(Refused, match="'blanced' is not a preset"):
        CliRunner().invoke(app, ["--policy", "blanced"], catch_exceptions=False)


def billed_log(steps, pause_at=None):
    log = Billed()
    log.say()
    for n in range(steps):
        log.call("Bash", words(3_000), command=f"step {n}")
        if n == pause_at:
            log.clock += 900
            log.cached = 0
    return log


@pytest.mark.parametrize("settings", [OFF, BALANCED])
def test_the_baseline_is_the_recorded_bill_with_the_steps_that_a_rewind_abandoned(user, tmp_path, settings):
    log = billed_log(3)
    point = log.last
    log.call("Bash", words(3_000), command="abandoned")
    log.say(parentUuid=point)
    log.answer()
    session = load(user, tmp_path, log)
    outcome = simulations.simulate_session(session, {"it": settings})["it"]
    assert (len(outcome.steps), len(outcome.unplayed)) == (4, 1)
    assert outcome.baseline_bill == pytest.approx(session.cost)
    assert outcome.bill == pytest.approx(session.cost) if settings is OFF else outcome.bill > session.cost


def test_with_no_revision_only_the_one_hour_cache_saves(user, tmp_path):
    log = billed_log(3)
    for _ in range(4):
        log.answer()
        log.clock += 900
        log.cached = 0
        log.say()
    log.answer()
    outcome = simulations.simulate_session(load(user, tmp_path, log), {"it": BALANCED})["it"]
    assert not outcome.revisions
    assert 0 < outcome.baseline_bill - outcome.bill < outcome.hour_saving


def test_the_saving_leads_on_overview_costs_the_chart_and_in_the_report(server, user, tmp_path, client):
    session = load(user, tmp_path, billed_log(60))
    outcome = simulations.simulate_session(session, {"it": BALANCED})["it"]
    assert outcome.revisions and outcome.bill < 0.9 * session.cost
    client.force_login(user)
    for page in ("overview", "costs"):
        card = client.get(reverse(page), headers={"host": "localhost"}).text.partition('id="imported"')[2]
        assert f"${session.cost:.2f}" in card and f"${outcome.bill:.2f}" in card
    assert savings.prompts(session) == {step.request: step.prompt for step in outcome.steps}
    profile = client.get(reverse("session", args=[session.pk]), headers={"host": "localhost"})
    assert "With foldctl, estimated" in profile.text
    lines = server.command("report", "--user", user.username).stdout.splitlines()
    assert lines[2] == f"foldctl would have saved {1 - outcome.bill / session.cost:.0%} on 1 imported session"


def test_a_page_leaves_a_long_session_to_the_worker(user, tmp_path, monkeypatch):
    monkeypatch.setattr(savings, "CALLS_AT_ONCE", 2)
    sessions = Session.objects.filter(pk=load(user, tmp_path, billed_log(3)).pk)
    sessions.update(active_at=timezone.now(), version=F("version") + 1)  # at work, so the worker leaves it for now
    assert savings.within(sessions, Scope()).unmeasured == 1
    assert list(savings.measure_now(sessions)) == [1]
    assert savings.within(sessions, Scope()).recorded_dollars == pytest.approx(sessions.get().cost)
    assert savings.within(sessions, Scope(model="another")) is None
