"""Files as they are really found: packed, re-saved, damaged or too large."""

import gzip
import json
import lzma

import pytest
import zstandard

from sessions.agents.base import source
from sessions.agents.base.compression import Unreadable
from tests.logs.samples import Claude, lines, read, said, text

WHOLE = ["user: Préparez 密码", "assistant: Done", "user: Thanks"]


@pytest.fixture
def records():
    claude = Claude()
    claude.user("Préparez 密码")
    claude.reply("a", text("Done"))
    claude.user("Thanks")
    return [json.dumps(record, ensure_ascii=False) for record in claude.records]


def parsed(tmp_path, data):
    (tmp_path / "any.name").write_bytes(data if isinstance(data, bytes) else data.encode())
    [log] = read(tmp_path / "any.name")
    return said(log.branches[0]), [(damage.line, damage.raw) for damage in log.damage]


SAVED = {
    "xz": lambda plain: lzma.compress(plain.encode()),
    "gzip": lambda plain: gzip.compress(plain.encode()),
    "zstd": lambda plain: zstandard.compress(plain.encode()),
    "windows": lambda plain: plain.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda plain: plain.encode("utf-16"),
    "blank lines": lambda plain: "\n" + plain.replace("\n", "\n \n"),
    "glued": lambda plain: plain.replace("\n", ""),
    "indented": lambda plain: lines(json.dumps(json.loads(line), indent=2) for line in plain.splitlines()),
    "as a list": lambda plain: "[" + ",\n".join(plain.splitlines()) + "]",
}


@pytest.mark.parametrize("form", SAVED)
def test_the_way_a_file_was_saved_changes_nothing(tmp_path, records, form):
    assert parsed(tmp_path, SAVED[form](lines(records))) == (WHOLE, [])


@pytest.mark.parametrize("place", [0, 2])
@pytest.mark.parametrize(
    "damage",
    [b'{"type":"user","mess', b'{"type":"user",', b"[WARN] text", b'{"a":"\xff"}', b"12", b'{"a":' * 5000,
     b'{"a":' * 150 + b"1" + b"}" * 150, b'{"type":"user","uuid":"x"}', b'{"type":"user","message":{"content":5}}'],
    ids=lambda damage: repr(damage[:24]),
)  # fmt: skip
def test_a_damaged_line_is_reported_and_kept_and_the_rest_is_read(tmp_path, records, damage, place):
    raw = [record.encode() for record in records]
    raw.insert(place, damage)
    assert parsed(tmp_path, b"\n".join(raw)) == (WHOLE, [(place + 1, damage)])


def test_a_whole_record_after_a_torn_one_on_the_same_line_is_read(tmp_path, records):
    torn = records[1][:60]
    assert parsed(tmp_path, lines([records[0], torn + records[1], records[2]])) == (WHOLE, [(2, torn.encode())])


def test_half_a_surrogate_pair_is_no_damage(tmp_path, records):
    messages, damage = parsed(tmp_path, lines(records).replace("Thanks", "Thanks \\ud83d"))
    assert (messages[-1], damage) == ("user: Thanks \ud83d", [])


def test_a_packed_file_that_is_cut_short_says_so(tmp_path, records):
    assert parsed(tmp_path, gzip.compress(lines(records).encode())[:-8]) == (WHOLE, [(0, b"")])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b'{"name": "a package"}', "not a log"),
        (b'{\n "messages": [\n  {"role": "user",', "line 3"),
        (b"[" * 100_000, "nested more than 100"),
        (b"\x1f\x8b" + b"rubbish" * 9, "cannot be unpacked"),
        (zstandard.compress(b"\n" * 17_000_000), "unpacks to more than 16 MB"),
        (b"text\n" * 20_000, "not a log"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(tmp_path, data, cause):
    with pytest.raises(Unreadable, match=cause):
        parsed(tmp_path, data)


def test_an_endless_line_is_refused_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MAX_RECORD", 2_000_000)
    with pytest.raises(Unreadable, match="more than 2 MB"):
        parsed(tmp_path, b"x" * 3_000_000)
