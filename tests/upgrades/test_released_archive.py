"""An archive that the released version stored gets its whole history and its search filters."""

import json

from tests import released
from tests.logs.samples import Claude, write
from tests.server import Server, until

FACTS = """
import json
from sessions.models import Session
from sessions.services.archive import scope, search_filters, store

session = Session.objects.get()
with store.reading(session.pk) as state:
    compacted = scope.compacted_tokens(state, state.branch())
lengths = search_filters.lengths(Session.objects.all())
left = {text: len(list(search_filters.candidates(lengths, [text.encode()]))) for text in ("斑马", "斑点")}
print(json.dumps({"missing": session.prompt + compacted - session.unfolded, "compacted": compacted, "left": left}))
"""


def hits(server, text):
    return len(server.command("search", text, "--json", check=False).stdout.splitlines())


def test_the_worker_makes_filters_and_a_backup_stays_searchable(tmp_path, provider):
    log = Claude()
    log.user("Count.")
    for number in range(1_050):
        log.step(str(number), "一匹斑马" if number == 500 else f"horse {number}")
    log.compact("So far")
    log.step("last")
    old = released.server(tmp_path / "old", **provider.env)
    old.command("import", write(tmp_path / "log.jsonl", log.records))
    new = released.successor(old)
    assert hits(new, "斑") == 1
    with new:
        facts = until(lambda: (now := json.loads(new.python(FACTS)))["left"] == {"斑马": 1, "斑点": 0} and now, 60)
    assert (facts["missing"], facts["compacted"] > 5_000, hits(new, "斑")) == (0, True, 1)
    new.command("verify")
    new.command("backup", tmp_path / "backup")
    restored = Server(tmp_path / "restored", **released.empty_store(), **provider.env)
    restored.command("restore", tmp_path / "backup")
    restored.command("verify")
    assert hits(restored, "斑") == 1
