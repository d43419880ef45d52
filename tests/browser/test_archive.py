"""The archive shows what happened, and can be read through."""

import re

import pytest
from django.urls import reverse
from playwright.sync_api import expect

from sessions.services.accounts import sign_ins
from sessions.services.revisions import reviews
from tests.imported import import_log
from tests.logs.samples import Claude, Codex, result, text
from tests.work import session_of, turn

TYPED = "Fix pkg/__init__.py so 2*3*4 works\n    # indented <b>"
CODE = "\n".join(f"statement number {n} of a long function" for n in range(300))
OUTPUT = "\r\n".join(f"row {n} is fine" for n in range(9000))


def call(log, name, tool, **arguments):
    log.reply(name, {"type": "tool_use", "id": name, "name": tool, "input": arguments})


@pytest.fixture
def session(user, tmp_path):
    """Two pages, with a compaction on the second."""
    log = Claude()
    log.user(TYPED)
    call(log, "edit", "Edit", file_path="a.py", old_string=CODE, new_string=CODE.replace("number 250 ", "changed "))
    log.user([result("edit", "Edited.")])
    log.user("<command-name>/context</command-name>\n<command-args></command-args>")
    log.user("<local-command-stdout>\x1b[32m12% used\x1b[0m</local-command-stdout>")
    call(log, "task", "Task", description="Count the mice", prompt="How many mice are there?")
    log.user([result("task", "Three.")])
    for number in range(14):
        log.step(str(number), f"mouse {number}")
    log.compact("This session is being continued from a previous conversation.")
    log.user("Now the rows")
    log.step("rows", OUTPUT)
    log.reply("end", text("All **rows** are fine."))
    log.user("How many mice are there?", parentUuid=None, isSidechain=True, agentId="a1")
    log.reply("mice", text("I saw three."), isSidechain=True, agentId="a1")
    return import_log(user, tmp_path, log.records)


def test_words_edits_and_commands_are_shown_as_they_were(page, go, session):
    go("archive", session.pk)
    assert page.locator("#m0 .typed").inner_text() == TYPED
    page.locator("#m1 summary").click()
    expect(page.locator("#m1 .gone")).to_have_text("statement number 250 of a long function")
    page.get_by_role("link", name="Show all 302 lines").click()
    expect(page.locator("#m1 .same")).to_have_count(299)
    expect(page.locator("#m1 .new")).to_have_text("statement changed of a long function")
    expect(page.locator("#m3 pre")).to_have_text("/context")
    expect(page.locator("#m4 .ansi-green")).to_be_visible()
    expect(page.locator("#m4 pre")).to_have_text("12% used")


def test_a_compacted_session_is_read_through_by_its_map(page, go, session):
    go("archive", session.pk)
    expect(page.locator(".turns a")).to_have_text([re.compile(words) for words in ("Fix pkg", "/context", "Now the")])
    page.locator(".turns").get_by_text("Now the rows").click()
    expect(page.locator(".message.focus")).to_be_in_viewport()
    expect(page.locator("#m34 + .compaction + #m35")).to_be_attached()
    page.get_by_role("link", name="Conversation only").click()
    expect(page.locator(".message")).to_have_count(4)
    expect(page.locator(".skipped")).to_have_text(["1 tool call", "15 tool calls", "1 tool call"])
    page.keyboard.press("g")
    page.keyboard.type("#5\n")
    page.locator("#m5").get_by_role("link", name="Count the mice").click()
    expect(page.locator("#transcript")).to_contain_text("I saw three.")
    page.get_by_role("link", name="Back to the call").click()
    expect(page.locator("#m6")).to_be_in_viewport()


def test_a_failed_codex_command_is_marked(page, go, user, tmp_path):
    log = Codex()
    log.say("user", "Test it.")
    for code in "01":
        log.call(code)
        log.output(code, f"Chunk ID: a1\nWall time: 0.1 seconds\nProcess exited with code {code}\nOutput:\nsaid {code}")
    go("archive", import_log(user, tmp_path, log.records).pk)
    expect(page.locator("summary:has(.badge.bad)")).to_have_text(re.compile(r"↳\s+said 1\s+Failed"))


def test_an_index_leads_to_its_items(page, go, user, agent, provider, policy):
    policy(mode="review")
    turn(agent, provider, steps=6)
    session = session_of(user)
    go("tier", session.pk, reviews.dry_run(session.pk, user).tier.name)
    page.get_by_role("link", name="§T3§").first.click()
    expect(page.locator(".message.focus .id")).to_have_text("T3")


def test_a_pasted_query_opens_on_its_match_deep_in_a_result(page, go, session):
    go("search")
    page.keyboard.insert_text("ROW 7000 is fine\nrow 7001")
    page.keyboard.press("Enter")
    page.locator(".snippet").first.click()
    expect(page.locator("#match")).to_have_text("row 7000 is fine row 7001")
    expect(page.locator("#match")).to_be_in_viewport()
    page.get_by_role("link", name="Show earlier").click()
    expect(page.locator("#m38")).to_contain_text("row 6000 is fine")


def test_back_keeps_the_results_and_the_place_among_them(page, user, tmp_path):
    log = Claude()
    log.user("Go.")
    for number in range(50):
        log.step(str(number), f"needle {number}.")
    import_log(user, tmp_path, log.records)
    page.goto(reverse("search", query={"q": "needle"}))
    for shown in (40, 50):
        page.mouse.wheel(0, 10_000)
        expect(page.locator(".hit")).to_have_count(shown)
    oldest = page.locator(".snippet", has_text="needle 0.")
    oldest.click()
    expect(page.locator("#match")).to_be_in_viewport()
    page.go_back()
    expect(page.locator(".hit")).to_have_count(50)
    expect(oldest).to_be_in_viewport()


def test_a_link_keeps_its_place_through_a_sign_in_link(page, user, session):
    page.context.clear_cookies()
    wanted = reverse("archive", args=[session.pk], query={"page": 1}, fragment="m29")
    page.goto(wanted)
    expect(page).to_have_url(re.compile("sign-in.*%23m29$"))
    page.goto(sign_ins.sign_in_path(user))
    expect(page).to_have_url(wanted)
    expect(page.locator("#m29")).to_be_in_viewport()
