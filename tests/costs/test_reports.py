"""Periods and filters, and the same figures on the page, in the API, in the command and in CSV."""

import csv
import io
import json
import time
from datetime import UTC, date
from zoneinfo import ZoneInfo

import pytest
from pytest import approx

from foldctl.cli.report import print_report
from sessions.models import Session
from sessions.services.accounts import permissions
from sessions.services.reports.activity import overviews
from sessions.services.reports.costs.cost_scopes import Period
from sessions.services.reports.costs.cost_tables import as_text
from tests.costs.scripts import MODEL, OUTPUT, READ, WRITE, Billed, part, report, words
from tests.logs.samples import START
from tests.work import session_of, turn

KATHMANDU = ZoneInfo("Asia/Kathmandu")  # 5:45 ahead
FORMULA = '=HYPERLINK("http://x.example","a")'


@pytest.fixture
def two_days(user, load):
    """Two calls before midnight in Kathmandu and one after, on another model. In UTC all are on 29 May 2026."""
    log = Billed()
    log.clock = round(Period.of(KATHMANDU, since=date(2026, 5, 30)).start) - START - 60
    log.say()
    log.call("Bash", words(12_000), command="npm test")
    log.answer()
    log.clock += 60
    log.say()
    log.answer(model="claude-opus-4-6")
    load(log.records)
    return user.agent_sessions.get()


def test_a_period_cuts_a_session_at_the_viewers_midnight(user, two_days):
    first, second, third = (each.cost for each in two_days.requests.order_by("pk"))
    assert [(each.name, each.calls) for each in report(user).by_day] == [("2026-05-29", 3)]
    days = report(user, period=Period.of(KATHMANDU)).by_day
    assert [(each.name, each.dollars) for each in days] == [
        ("2026-05-29", approx(first + second)),
        ("2026-05-30", approx(third)),
    ]
    later = report(user, period=Period.of(KATHMANDU, since=date(2026, 5, 30)))
    assert later.total.dollars == approx(third)
    assert part(later, "results").dollars == approx(12_000 * READ)  # it came the day before, and was carried on
    assert part(later, "output").dollars == approx(50 * OUTPUT)
    earlier = report(user, period=Period.of(KATHMANDU, until=date(2026, 5, 29)))
    assert part(earlier, "results").dollars == approx(12_000 * WRITE)
    assert report(user, period=Period.of(KATHMANDU, since=date(2026, 5, 31))).sessions == 0


def test_the_last_days_leave_older_calls_out(user, load, two_days):
    log = Billed()
    log.clock = round(time.time()) - START - 36 * 3600
    log.chat()
    load(log.records, name="recent.jsonl")
    assert [report(user, period=Period.of(KATHMANDU, days)).total.calls for days in (1, 2, None)] == [0, 1, 4]


def test_filters(user, load, two_days):
    log = Billed(cwd="/projects/blog")
    log.chat()
    load(log.records, name="blog.jsonl")
    assert report(user, project="/projects/blog").total.calls == 1
    assert report(user, model=MODEL).total.calls == 3
    assert report(user, session=two_days.pk).total.calls == 3
    assert report(user, agent="claude", source="imported").total.calls == 4
    assert report(user, agent="codex").sessions == report(user, source="live").sessions == 0


def test_a_session_both_imported_and_live_is_divided_by_its_calls(user, load, make_agent, provider):
    """So that "On what?" explains the very figure that Overview gives as spent."""
    log = Billed()
    log.chat(3)
    load(log.records)
    imported = session_of(user).cost
    turn(make_agent(session=log.session), provider, steps=1)
    spent = overviews.running_totals(user, 24)[-1][1]
    live = report(user, source="live").total
    assert (live.calls, live.dollars) == (2, approx(spent.cost))
    assert report(user, source="imported").total.dollars == approx(imported)
    assert report(user).total.dollars == approx(session_of(user).cost)


def test_a_day_of_25_hours_holds_them_all(user, load):
    paris = ZoneInfo("Europe/Paris")
    day = date(2026, 10, 25)
    log = Billed()
    for hours in (-0.1, 0.1, 24.9, 25.1):
        log.clock = round(Period.of(paris, since=day).start + hours * 3600) - START
        log.chat()
    load(log.records)
    assert [each.calls for each in report(user, period=Period.of(paris)).by_day] == [1, 2, 1]
    assert report(user, period=Period.of(paris, since=day, until=day)).total.calls == 2


def test_the_demo_counts_only_while_there_is_nothing_else(user, load, two_days, capsys):
    Session.objects.filter(pk=two_days.pk).update(format="demo")
    assert report(user).demo and report(user).total.calls == 3
    print_report(report(user), UTC)
    assert "figures are invented" in capsys.readouterr().out
    log = Billed()
    log.chat()
    load(log.records, name="real.jsonl")
    assert not report(user).demo and report(user).total.calls == 1


def test_a_bill_is_its_owners_and_a_shared_session_opens_only_by_name(user, make_user, visit, two_days):
    other = make_user(is_superuser=True)
    client = visit(other)
    for path in ("/costs/", "/costs.csv"):
        assert client.get(path, {"session": two_days.pk}).status_code == 404
    permissions.share(two_days, user, other.username, "view")
    assert "Nothing has been spent yet" in client.get("/costs/").text
    assert "npm test" in client.get("/costs/", {"session": two_days.pk}).text


def test_the_api_and_the_command_give_the_same_report(user, api, server, two_days):
    answer = api("GET", "/costs", time_zone="Asia/Kathmandu", until="2026-05-29")
    server.env["TZ"] = "Asia/Kathmandu"
    try:
        printed = server.command("report", "--json", "--until", "2026-05-29", "--user", user.username).stdout
    finally:
        del server.env["TZ"]
    assert json.loads(printed) == answer
    assert answer["total"]["calls"] == 2 and answer["until"] == "2026-05-30T00:00:00+05:45"
    assert [(each["kind"], each["subject"]) for each in answer["findings"]] == [("long_output", "npm test")]


def test_the_command_prints_the_bill_and_no_escape_sequence(user, load, server):
    log = Billed(cwd="/projects/\x1b]0;shop\x07")
    log.say()
    log.call("Bash", words(12_000), command="npm test \x1b[2J")
    log.answer()
    load(log.records)
    printed = server.command("report", "--agent", "claude code", "--user", user.username).stdout
    assert printed.startswith(f"${report(user).total.dollars:.2f} at list prices: 2 calls in 1 session")
    assert "$0.075  The output of `npm test` fills the prompt" in printed
    assert "Claude Code" in printed and "Not recorded" in printed and "\x1b" not in printed


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ({"since": "2026-02-01", "until": "2026-01-01"}, "ends before it starts"),
        ({"days": 7, "since": "2026-01-01"}, "not both"),
        ({"days": 10**9}, "36,500"),
        ({"days": 0}, "36,500"),
        ({"since": "2026-13-01"}, "valid date"),
        ({"source": "other"}, ""),
    ],
)
def test_a_bad_period_is_refused_with_its_reason(api, client, query, reason):
    for response in (
        api.get("/costs", params=query),
        api.get("/costs.csv", params=query),
        client.get("/costs/", query),
    ):
        assert response.status_code in (400, 422) and reason in response.text
    assert client.get("/costs.csv", query).status_code == 400


def test_the_widest_period_and_an_unknown_zone(api, client, two_days):
    widest = {"since": "0001-01-01", "until": "9999-12-31"}
    assert api("GET", "/costs", time_zone="Asia/Kathmandu", **widest)["total"]["calls"] == 3
    assert client.get("/costs/", widest).status_code == 200
    for zone in ("Mars/Olympus", "../etc", "Asia", "", "a" * 5_000, "a\0", "zone.tab"):
        assert api.get("/costs", params={"time_zone": zone}).status_code == 422


def test_csv_adds_up_to_the_bill_and_keeps_text_as_text(user, load, api):
    log = Billed(cwd="@SUM(1)")
    log.user(FORMULA)
    log.call("-2+3", words(100))
    log.call("Bash", words(100), command="+cmd")
    log.answer()
    load(log.records)
    rows = list(csv.DictReader(io.StringIO(api.get("/costs.csv").text)))
    assert sum(float(row["dollars"]) for row in rows) == approx(report(user).total.dollars)
    assert {(row["title"], row["project"], row["day"]) for row in rows} == {(f"'{FORMULA}", "'@SUM(1)", "2026-05-28")}
    assert {(row["part"], row["detail"]) for row in rows if row["cause"] == "results"} == {
        ("'-2+3", ""),
        ("Bash", "'+cmd"),
    }


@pytest.mark.parametrize(
    "cell", ["=1", " =1", "\t1", "\ra", "\x1b[0m=1", "\uff1d1", "007", "1/2", "1e5", "TRUE", "'a", "May 5", "1-Sep"]
)
def test_a_cell_that_a_spreadsheet_would_interpret_is_quoted(cell):
    assert as_text(cell) == f"'{cell}"


def test_a_formula_stays_text_where_a_spreadsheet_splits_a_cell_at_a_semicolon_or_a_tab():
    assert as_text('a;=1\t@b\r-c;"+2') == "a;'=1\t'@b\r'-c;'\"+2"


def test_plain_cells_stay_as_they_are():
    cells = ["", "Fix a=b", "/projects/shop", "修复", "4o-mini", "make lint; make test", "May I", "3 markers to fix"]
    assert list(map(as_text, cells)) == cells


def test_the_page_is_in_tokens_if_no_model_has_a_price(user, load, client):
    log = Billed()
    log.say()
    log.answer(model="qwen3:8b")
    load(log.records)
    page = client.get("/costs/").text
    assert "10.2k tokens" in page and "no known price" in page and "$" not in page
    assert "1 call in 1 session" in page


def test_a_model_without_a_price_is_not_shown_as_free_beside_one_with_a_price(user, load, client):
    log = Billed()
    log.chat()
    log.say()
    log.answer(model="qwen3:8b")
    load(log.records)
    models = client.get("/costs/").text.partition('id="by-model"')[2]
    assert "10.3k tokens" in models and "$0.00" not in models
    log.say()
    log.answer(model="qwen3:8b")
    load(log.records)
    assert (report(user).unit, report(user).by_model[0].name) == ("tokens", "qwen3:8b")


def test_a_subscriber_reads_tokens_first(user, client, two_days, capsys):
    user.agent_sessions.update(subscription="claude")
    found = report(user)
    assert [each.name for each in found.by_cause[:2]] == ["unrecorded", "results"]  # 30,000 and 24,000 tokens
    assert found.findings[0].billed_tokens == 24_000
    page = client.get("/costs/").text
    assert "24k tokens" in page and f"${two_days.cost:.2f} at API prices" in page
    assert "1 finding</a> accounts for $0.081" in client.get("/costs/", {"unit": "dollars"}).text
    print_report(found, UTC)
    printed = capsys.readouterr().out
    assert printed.startswith(f"{found.total.tokens:,} tokens, or $") and "24,000 tokens  The output of" in printed


def test_dollars_that_a_subscription_paid_are_labelled(user, client, two_days):
    assert "in quota" not in client.get("/costs/").text
    user.agent_sessions.update(subscription="claude")
    assert f"Subscriptions paid for ${two_days.cost:.2f} of this, in quota" in client.get("/costs/").text
