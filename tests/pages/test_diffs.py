"""An edit's diff turns its old text into its new, in every agent's format."""

import html
import json
import random
import re

import pytest
from django.urls import reverse

from sessions.engine.history.messages import Block
from sessions.engine.index.actions import Edit, action_of
from sessions.services.reports.transcripts import diffs, reader
from tests.standin import Call, Reply
from tests.work import session_of

LINES = ["", "", "}", "\treturn", "true", "false", "+ plus", "- minus", "++ b/x.py", "<b>&amp;", "折叠", "a\fb", "cr\r"]


def hunk(old, new):
    return "".join([*(f"-{line}\n" for line in old.split("\n")), *(f"+{line}\n" for line in new.split("\n"))])


def patch(old, new):
    return f"*** Begin Patch\n*** Update File: my file.py\n@@\n{hunk(old, new)}*** End Patch\n"


FORMATS = {
    "Edit": lambda old, new: {"file_path": "a.py", "old_string": old, "new_string": new, "replace_all": False},
    "MultiEdit": lambda old, new: {"file_path": "a.py", "edits": [{"old_string": old, "new_string": new}]},
    "opencode": lambda old, new: {"filePath": "a.py", "oldString": old, "newString": new, "replaceAll": True},
    "pi": lambda old, new: {"path": "a.py", "oldText": old, "newText": new},
    "str_replace": lambda old, new: {"command": "str_replace", "path": "a.py", "old_str": old, "new_str": new},
    "apply_patch": patch,
    "shell": lambda old, new: {"command": ["bash", "-lc", f"apply_patch <<'E'\n{patch(old, new)}E"]},
    "unified": lambda old, new: {"diff": f"--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n{hunk(old, new)}"},
}


def edits_in(arguments):
    return diffs.edits_of(action_of(Block("call", arguments if isinstance(arguments, str) else json.dumps(arguments))))


def side(lines, kind):
    return "\n".join(line[1] for line in lines if line[0] in ("same", kind))


def changed(chance, lines):
    lines = list(lines)
    for _ in range(chance.randrange(1, 6)):
        start = chance.randrange(len(lines) + 1)
        lines[start : start + chance.randrange(4)] = chance.choices(LINES, k=chance.randrange(4))
    return lines


@pytest.mark.parametrize("name", FORMATS)
def test_a_diff_turns_the_old_text_into_the_new(name):
    for seed in range(60):
        chance = random.Random(seed)
        lines = [chance.choice([*LINES, f"line {n}"]) for n in range(chance.choice([1, 1, 5, 40, 600]))]
        old = "\n".join(lines)
        new = "\n".join(changed(chance, lines))
        shown = diffs.lines_of(edits_in(FORMATS[name](old, new)))
        end = "\n" * all(text.endswith("\n") for text in (old, new) if text)  # which both have, and is not shown
        assert (side(shown, "gone"), side(shown, "new")) == (old.removesuffix(end), new.removesuffix(end)), seed


def test_a_patch_keeps_empty_lines_and_names_moved_and_deleted_files():
    text = (
        "*** Update File: a b.py\n*** Move to: c.py\n@@ def f\n one\n\n-two\n+2\n*** Delete File: d.py\n*** End Patch"
    )
    assert [line[:2] for line in diffs.lines_of(edits_in(f"*** Begin Patch\n{text}"))] == [
        ("path", "a b.py → c.py"), ("same", "one"), ("same", ""), ("gone", "two"), ("new", "2"), ("deleted", "d.py"),
    ]  # fmt: skip


def test_a_written_file_is_new_whatever_it_holds():
    text = "Example:\n<<<<<<< SEARCH\nx\n=======\ny\n>>>>>>> REPLACE\nEOF2"
    assert edits_in({"file_path": "a.md", "content": text}) == [Edit("a.md", "", text, whole=True)]
    assert [edit.new for edit in edits_in({"replacement_text": "x = 1", "start_line": 3})] == ["x = 1"]
    assert [edit.new for edit in edits_in({"command": "cat > a.md <<EOF\nx\nEOF2\nEOF\nls"})] == ["x\nEOF2"]


def test_a_preview_of_a_long_edit_shows_its_one_change():
    old = [f"line {n}" for n in range(3000)]
    new = [*old[:2000], "changed", *old[2001:]]
    preview = diffs.preview([Edit("a.py", "\n".join(old), "\n".join(new))], 1000)
    assert [line[:2] for line in preview.lines if line.kind in ("gone", "new")] == [
        ("gone", "line 2000"),
        ("new", "changed"),
    ]
    assert (preview.clipped, preview.left) == (True, 0)


def test_a_huge_diff_is_read_a_page_at_a_time(client, user, make_agent, provider, monkeypatch):
    monkeypatch.setattr(reader, "PAGE_CHARS", 500)
    old = "\n".join(f"<{n}>" for n in range(200))
    new = old.replace("7", "seven")
    provider.script(Reply(calls=[Call("edit", FORMATS["Edit"](old, new))]), "Done.")
    make_agent(tools={"edit": lambda _: "Edited."}).say("Go.")
    url = reverse("diff", args=[session_of(user).pk, 1, 0])
    pages = []
    while url:
        pages.append(client.get(url, headers={"hx-request": "true"}).text)
        url = (more := re.search(r'hx-get="(.*?)"', pages[-1])) and more[1]
    lines = [(kind, html.unescape(text)) for kind, text in re.findall(r'<p class="(\w+)">(.*?)</p>', "".join(pages))]
    assert (side(lines, "gone"), side(lines, "new"), len(pages)) == (old, new, 4)
