"""Tar and zip archives are read as folders, within limits."""

import gzip
import io
import lzma
import tarfile
import zipfile

import pytest

from sessions.agents.base import archives, compression
from sessions.models import Session
from tests.logs.samples import Claude, lines


def log(name):
    claude = Claude(name)
    claude.user(f"Work on {name}")
    claude.step(name)
    return lines(claude.records).encode()


def tar(members, mode="w:gz", **options):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode=mode, **options) as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type = tarfile.SYMTYPE
                info.linkname = content
            else:
                info.size = len(content)
            archive.addfile(info, io.BytesIO(content) if info.size else None)
    return packed.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def stored(user):
    return sorted(Session.objects.filter(owner=user).values_list("key", "calls"))


PACKERS = {
    "tar": lambda members: tar(members, "w", format=tarfile.GNU_FORMAT),
    "tar.gz": tar,
    "tar.bz2": lambda members: tar(members, "w:bz2"),
    "zip": zipped,
}


@pytest.mark.parametrize("kind", PACKERS)
def test_each_log_in_an_archive_is_its_own_session(load, user, kind):
    members = {
        "logs/one.jsonl": log("one"),
        f"{'long' * 40}/二.jsonl.xz": lzma.compress(log("two")),
        "__MACOSX/logs/._one.jsonl": b"\0\5\x16\7",
        "logs/settings.json": b"{}",
        "logs/README": b"Not JSON",
    }
    report = load(PACKERS[kind](members), name="any name")
    assert (stored(user), report.failed, report.damaged, report.passed_over) == ([("one", 1), ("two", 1)], [], [], 1)


def test_names_and_links_lead_nowhere(load, user, tmp_path):
    (outside := tmp_path / "outside.jsonl").write_bytes(log("outside"))
    members = {"link.jsonl": str(outside), "../up.jsonl": log("up"), f"{tmp_path}/absolute.jsonl": log("absolute")}
    (tmp_path / "in").mkdir()
    load(tar(members), name="in/logs.tgz")
    assert stored(user) == [("absolute", 1), ("up", 1)]
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["in", "logs.tgz", "outside.jsonl"]


def test_a_bad_member_is_named_and_costs_no_other(load, user):
    members = {"bad.json": b'{\n"messages": [', "inner.zip": zipped({"a.jsonl": log("a")}), "one.jsonl": log("one")}
    report = load(zipped(members), name="logs.zip")
    assert [str(problem).rpartition("logs.zip/")[2][:32] for problem in report.failed] == [
        "bad.json: Invalid JSON at line 2",
        "inner.zip: It is an archive insi",
    ]
    assert stored(user) == [("one", 1)]


@pytest.mark.parametrize("cut", [100, 700], ids=["in a header", "in a file"])
def test_an_archive_that_is_cut_short_says_so_and_gives_its_whole_members(load, user, cut):
    whole = tar({"one.jsonl": log("one"), "two.jsonl": log("two")}, "w")
    report = load(whole[: whole.index(b"two.jsonl") + cut])
    assert (stored(user), report.failed[-1].reason) == ([("one", 1)], "The archive is damaged or cut short.")


def locked():
    content = bytearray(zipped({"one.jsonl": log("one")}))
    content[content.index(archives.ZIP_ENTRY) + 8] |= archives.ZIP_ENCRYPTED
    return bytes(content)


REFUSED = {
    "no logs": (lambda: zipped({"a.txt": b"Hello", "b.json": b"{}"}), "The archive holds no logs."),
    "half a zip": (lambda: zipped({"one.jsonl": log("one")})[:200], "damaged or cut short"),
    "altered": (lambda: zipped({"a.jsonl": log("one")}, zipfile.ZIP_STORED).replace(b"Work", b"Play"), "Bad CRC"),
    "password": (locked, "locked with a password"),
    "unbounded method": (lambda: zipped({"one.jsonl": log("one")}, zipfile.ZIP_BZIP2), "other than deflate"),
    "endless name": (lambda: tar({"a" * 70_000 + ".jsonl": log("one")}, "w"), "damaged or cut short"),
    "zip bomb": (lambda: zipped({"a.jsonl": bytes(2_000_000)}), "unpacks to more than 1 MB"),
    "many in a zip": (lambda: zipped(dict.fromkeys("abcdef", b"")), "more than 5 members"),
    "many in a tar": (lambda: tar(dict.fromkeys("abcdef", b"")), "more than 5 members"),
    "packed members": (
        lambda: zipped({f"{name}.gz": gzip.compress(b" " * 600_000) for name in "abcd"}),
        "The archive unpacks to more than 1 MB",
    ),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_what_cannot_be_read_within_the_limits_is_refused_with_its_cause(load, user, monkeypatch, kind):
    monkeypatch.setattr(compression, "ALWAYS_ALLOWED", 1_000_000)
    monkeypatch.setattr(archives, "MAX_MEMBERS", 5)
    make, cause = REFUSED[kind]
    report = load(make())
    assert cause in report.failed[0].reason
    assert (stored(user), len(report.failed)) == ([], 2 if kind == "packed members" else 1)
