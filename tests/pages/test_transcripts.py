"""A transcript is whole, in order, and leads to its sub-agents."""

import json
import re

import pytest
from django.urls import reverse

from sessions.services.reports.transcripts import inspections, outlines, sub_agents, turns
from sessions.services.revisions import reviews
from tests.imported import import_log
from tests.logs.samples import Claude, Codex, result, text
from tests.work import SMALL, fold, session_of, turn


def test_a_live_session_is_one_transcript_through_its_compactions(client, user, agent):
    for words in ("First words.", "Second words.", "Third words."):
        agent.say(words)
        agent.compact(f"In short: {len(words)} {words[0]}.")
    agent.say("Last words.")
    session = session_of(user)
    page = client.get(reverse("archive", args=[session.pk])).text.partition('id="outline"')[0]
    found = re.findall(r'"typed">(\w+) words|Compaction (\d) of 3', page)
    assert list(map("".join, found)) == ["First", "1", "Second", "2", "Third", "3", "Last"]
    first_part = client.get(reverse("archive", args=[session.pk]), {"branch": 0}).text
    way_on = re.search(r'id="continues".*?<a href="(.*?)"', first_part, re.DOTALL)[1]
    assert "Last words." in client.get(way_on, follow=True).text


def test_a_live_compaction_that_keeps_the_task_is_no_rewind(user, agent, provider):
    agent.say("The task.")
    provider.script("It got far with the task.")
    agent.say("Write a summary.")
    agent.history[1:] = [
        agent.voice.user("Another language model started to solve this problem. It got far with the task.")
    ]
    agent.say("Go on.")
    transcript = outlines.outline(session_of(user)).transcript
    assert (len(transcript.messages), [each.position for each in transcript.compactions]) == (7, [4])


def test_history_counts_what_a_live_client_compacted(user, agent, provider):
    turn(agent, provider, steps=3)
    before = session_of(user)
    agent.compact()
    agent.say("Go on.")
    after = session_of(user)
    assert after.prompt < before.prompt / 2
    assert after.unfolded == pytest.approx(before.unfolded + after.prompt, rel=0.15)


def test_what_a_compaction_kept_is_shown_and_counted_once(user, tmp_path):
    log = Codex()
    log.say("user", "Keep me. " * 100)
    log.say("assistant", "Drop me. " * 100)
    log.add("compacted", message="So far")
    log.say("assistant", "Later.")
    session = import_log(user, tmp_path, log.records)
    outline = outlines.outline(session)
    states = [outline.state_of(message, message.parts[0]) for message in outline.transcript.messages]
    assert states == ["available", "omitted", "available", "available"]
    assert [compaction.position for compaction in outline.transcript.compactions] == [2]
    assert session.unfolded == session.prompt + outline.transcript.messages[1].tokens


def test_the_conversation_has_words_that_travelled_in_a_result(user, tmp_path):
    log = Claude()
    log.user("Bake.")
    log.step("quiet")
    log.reply(
        "ask",
        {"type": "tool_use", "id": "q", "name": "AskUserQuestion", "input": {"questions": [{"question": "Oven?"}]}},
    )
    log.user([result("q", "The user answered: Wood.")])
    log.user("<system-reminder>It is Monday.</system-reminder>")
    log.reply("end", text("Baked."))
    outline = outlines.outline(import_log(user, tmp_path, log.records))
    assert [message.seq for message in turns.conversation(outline)] == [0, 3, 4, 6]


def test_a_long_outline_has_the_turns_around_the_page(user, tmp_path, monkeypatch):
    monkeypatch.setattr(turns, "MOST_TURNS", 4)
    log = Claude()
    for number in range(1, 10):
        log.user(f"Turn {number}")
        log.reply(str(number), text("Yes."))
    outline = outlines.outline(import_log(user, tmp_path, log.records))
    found = turns.around(outline, outline.line[9:11])
    assert [(one.words, one.current) for one in found.shown] == [(f"Turn {n}", n > 4) for n in (3, 4, 5, 6)]
    assert (found.earlier.seq, found.later.seq, found.total) == (2, 12, 9)


def test_sub_agents_with_one_prompt_are_told_apart_by_id_and_others_by_prompt(user, tmp_path):
    log = Claude()
    log.user("Review.")
    for name, prompt, said in (
        ("One", "Look.", "agentId: bbbbbbb"),
        ("Two", "Look.", "agentId: aaaaaaa"),
        ("Three", "Test.", "Fine."),
    ):
        log.reply(
            name, {"type": "tool_use", "id": name, "name": "Task", "input": {"description": name, "prompt": prompt}}
        )
        log.user([result(name, said)])
    for agent_id, prompt in (("aaaaaaa", "Look."), ("bbbbbbb", "Look."), ("ccccccc", "Test."), ("ddddddd", "Stray.")):
        log.user(prompt, parentUuid=None, isSidechain=True, agentId=agent_id)
    found = sub_agents.of(import_log(user, tmp_path, log.records))
    assert [(agent.name, agent.item) for agent in found] == [("Two", 3), ("One", 2), ("Three", 4), ("Stray.", 0)]


@pytest.mark.parametrize(
    ("answer", "name"),
    [
        ('{"agent_id":"child-thread","nickname":"Euler"}', "Euler: Read the tests."),
        ("You are the newly spawned agent.", "Read the tests."),
    ],
)
def test_a_codex_sub_agent_that_replays_its_parent_has_its_own_name(user, tmp_path, answer, name):
    log = Codex("child-thread", parent_thread_id="parent-thread")
    for n in range(4):
        log.say("user", f"The parent's task {n}.")
        log.say("assistant", f"Done with {n}.")
    arguments = json.dumps({"message": "Read the tests."})
    log.add("response_item", type="function_call", name="spawn_agent", arguments=arguments, call_id="spawn")
    log.output("spawn", answer)
    log.say("user", "Read the tests.")
    assert [agent.name for agent in sub_agents.of(import_log(user, tmp_path, log.records))] == [name]


def test_after_several_folds_a_request_has_each_message_in_order_beside_its_own_index(user, agent, provider, policy):
    policy(**SMALL)
    turn(agent, provider, steps=2)
    reviews.pin(session_of(user).pk, user, 3)
    for _ in range(3):
        fold(agent, provider, user)
    request = session_of(user).requests.last()
    rows = inspections.inspect(request).every
    assert [message.seq for row in rows for message in row.sent] == list(range(request.length))
    assert sum(bool(row.kind == "folded" and row.sent and row.text) for row in rows) >= 3


def test_every_link_in_a_proposed_index_opens(client, user, agent, provider, policy):
    policy(mode="review")
    turn(agent, provider, steps=6)
    session = session_of(user)
    name = reviews.dry_run(session.pk, user).tier.name
    page = client.get(reverse("tier", args=[session.pk, name])).text.partition("<pre>")[2].partition("</pre>")[0]
    links = set(re.findall(r'href="(.*?)"', page))
    assert len(links) > 5
    assert {client.get(link, follow=True).status_code for link in links} == {200}
