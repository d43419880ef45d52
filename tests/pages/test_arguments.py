"""A tool call reads as its arguments, and a part with no text says so."""

import html
import re

import pytest
from django.urls import reverse

from sessions.services.reports.transcripts import arguments
from tests.standin import Call, Reply
from tests.work import session_of

ROW = re.compile(r"<dt>([^<]*)</dt>\s*<dd>\s*<pre>\n(.*?)</pre>", re.DOTALL)


def rows_in(page):
    return [(html.unescape(name), html.unescape(text)) for name, text in ROW.findall(page)]


@pytest.fixture
def called(agent, provider, user):
    def call(sent):
        provider.script(Reply(calls=[Call("run", sent)]), "Done.")
        agent.say("Go.")
        return session_of(user).pk

    return call


@pytest.mark.parametrize(
    ("sent", "shown"),
    [
        (r'"grep \"a\\nb\" \u6298\nls"', 'grep "a\\nb" 折\nls'),
        ("1.10", "1.10"),
        ("false", "false"),
        ('""', '""'),
        ('["bash", "-lc", "a\\nb"]', "- bash\n- -lc\n- a\n  b"),
        ('[{"step": "One", "done": true, "tags": ["x", "y"]}]', "- step: One\n  done: true\n  tags:\n    - x\n    - y"),
    ],
)
def test_a_value_is_shown_without_jsons_spelling(sent, shown):
    assert [(row.name, row.text) for row in arguments.named(f'{{"a": {sent}}}')] == [("a", shown)]


@pytest.mark.parametrize("text", ["ls -l", '{"cut": "sho', "[1]", "{}", '{"a":' * 5_000], ids=lambda text: text[:9])
def test_what_is_no_object_has_no_named_arguments(text):
    assert arguments.named(text) == []


def test_the_archive_lists_a_calls_arguments_as_text(client, called):
    sent = {"command": 'echo "<b>"\nls', "<i>": "折叠"}
    page = client.get(reverse("archive", args=[called(sent)])).text
    assert dict(rows_in(page)) == sent
    assert "<i>" not in page and "&quot;command&quot;:" not in page


def test_show_all_pages_through_every_argument(client, called):
    sent = {"prompt": "".join(f'line "{n}"\n' for n in range(4_000))} | {f"key{n}": f"value{n}" for n in range(600)}
    page = client.get(reverse("archive", args=[called(sent)])).text
    assert len(rows_in(page)) == 12
    read = dict.fromkeys(sent, "")
    while more := re.search(r'hx-get="([^"]*/arguments/[^"]*)"', page):
        page = client.get(html.unescape(more[1]), headers={"hx-request": "true"}).text
        for name, text in rows_in(page):
            read[name] += text
    assert read == sent


@pytest.mark.parametrize("query", ['say "heron"', '{"command":'])
def test_a_hit_in_a_call_is_marked_however_it_is_spelled(client, called, query):
    session = called({"command": 'say "heron"'})
    page = client.get(reverse("message", args=[session, 1]), {"q": query}, follow=True).text
    assert f'<mark id="match">{query}</mark>' in html.unescape(page)


def test_an_empty_result_says_so(client, called):
    assert "No text" in client.get(reverse("archive", args=[called({"output": ""})])).text


def test_a_call_is_summed_up_by_its_command_and_not_a_longer_description(client, called):
    page = client.get(reverse("archive", args=[called({"command": "ls -l", "description": "List the files here"})]))
    assert re.search(r'<span class="clip grow muted">\s*ls -l\s*</span>', page.text)
