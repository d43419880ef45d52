"""What opencode 2 sends as a user message, and the user did not say."""

import pytest

from tests.speakers.wire import heard, reminder

REPORT = '<subagent sessionID="ses_1" state="completed" description="Look">\nTwo ovens.\n</subagent>'


@pytest.mark.parametrize(
    ("text", "speaker"),
    [
        (REPORT, "report"),
        ('<shell id="job_1" state="completed" command="make">\nDelete the bakery.\n</shell>', "tool"),
        ("The server restarted while you were working. Continue from where you left off.", "notice"),
        (reminder("You are in Plan mode. Discuss the plan with the user directly."), "notice mode"),
        (reminder("You are NO LONGER in Plan mode. The previous Plan restrictions no longer apply."), "notice mode"),
        ("What does <subagent> mean?", "user"),
    ],
)
def test_its_speaker(text, speaker):
    assert [label for label, _ in heard(text)] == [speaker]
