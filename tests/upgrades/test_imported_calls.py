"""Importing again repairs what the released version stored wrongly."""

import json

import pytest

from tests import released
from tests.importing import forks
from tests.importing.test_calls import with_sub_task
from tests.logs.samples import Claude, text, write

pytestmark = pytest.mark.timeout(300)
STORED = """
import json
from sessions.models import Session
print(json.dumps({
    each.key: [each.title, each.calls, each.sent, round(each.cost, 6), sorted(each.requests.values_list("prompt"))]
    for each in Session.objects.all()
}))
"""


def renamed(records, prefix):
    """The sessions of one family, under names of their own."""
    lines = json.dumps(records).replace('"parent"', f'"{prefix}-parent"').replace('"child"', f'"{prefix}-child"')
    return json.loads(lines.replace("Do ", f"Do {prefix} ").replace("One", f"One {prefix}"))


@pytest.mark.parametrize("order", [1, -1], ids=["parents first", "children first"])
def test_importing_again_gives_what_a_first_import_would(tmp_path, order):
    claude = Claude()
    claude.user("Fix the prices")
    claude.reply("a", text("Done"), model="claude-sonnet-4-20250514")
    claude.records[-1]["message"]["usage"] = {"input_tokens": 300_000, "output_tokens": 1000}
    claude.records.insert(0, {"type": "summary", "summary": "Another day's work", "leafUuid": "elsewhere"})
    logs = [claude.records, with_sub_task().records]
    for n, kind in enumerate(("opencode 1", "codex fork without the header", "dsh without times", "pi")):
        logs += renamed(forks.MARKED[kind](), n)
    paths = [write(tmp_path / f"{n}.jsonl", records) for n, records in enumerate(logs)][::order]
    old = released.server(tmp_path / "home")
    old.command("import", *paths)
    wrong = json.loads(old.python(STORED))
    new = released.successor(old)
    new.command("import", *paths)
    new.command("verify")
    stored = json.loads(new.python(STORED))
    assert sum(each[1] for each in wrong.values()) == 1 + 3 + 5 + 5 + 5 + 3
    assert stored.pop("claude-session") == ["Fix the prices", 1, 300_000, 1.8225, [[300_000]]]
    for key, (_, calls, sent, _, prompts) in stored.items():
        made = [[400]] if key.endswith("child") else [[100], [200]]
        assert (key, calls, sent, prompts) == (key, len(made), sum(prompt for [prompt] in made), made)
