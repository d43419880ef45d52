import tiktoken

from sessions import vocab
from sessions.vocab import ahead

TEXTS = [
    "",
    "a",
    "  x\n\n",
    "    def f():\n\t return 1  \n/",
    "密码 isn't 12345",
    "\ud83d <|endoftext|>",
    "a b" * 9000,
    " " * 40_000,
]


def test_counting_ahead_agrees_with_counting_one_by_one(monkeypatch):
    monkeypatch.setattr(ahead, "CHARACTERS_A_CALL", 20)
    assert ahead.count_ahead(TEXTS * 2).result() == {text: vocab.count(text) for text in TEXTS}


def test_our_split_gives_the_tokens_of_the_published_one():
    ours = vocab.encoding()
    published = tiktoken.Encoding(
        "published", pat_str=vocab.PATTERN, mergeable_ranks=ours._mergeable_ranks, special_tokens={}
    )
    assert [ours.encode_ordinary(text) for text in TEXTS] == [published.encode_ordinary(text) for text in TEXTS]
