import pytest

from sessions.agents.speakers import first_words
from sessions.engine.history.messages import Block, Parsed

OPENING = [
    "Change get_factorial() to use math.factorial",
    "Refactor hello() into its own file.",
    "I switched to a new code base. Please don't consider the above files or try to edit them any longer.",
    "Here are summaries of some files present in my git repository.\nDo not propose changes to these files.",
    "I have *added these files to the chat* so you can go ahead and edit them.\n\nnotes.txt",
]


@pytest.mark.parametrize("rules", ["", "\n\n# *SEARCH/REPLACE block* Rules:\n\nEvery block", "\n\nReply in English.\n"])
def test_a_session_is_titled_by_what_the_user_typed(rules):
    texts = [*OPENING, f"Fix the parser.{rules}"]
    assert first_words(Parsed("user", [Block("text", text)]) for text in texts) == "Fix the parser."
