"""The archive and tier indexes as files in history-fold's layout, for `rg`."""

import os
from collections.abc import Sequence
from pathlib import Path

from django.conf import settings
from more_itertools import sliced

from sessions.engine.history.ledger import Fold
from sessions.engine.history.messages import Message, clean
from sessions.engine.index.frames import Files
from sessions.engine.index.tiers import BATCH
from sessions.protocols.jsonbytes import Malformed, dumps, loads
from sessions.services.archive import contents
from sessions.services.archive.snapshots import Snapshot


def folder() -> Path:
    return Path(settings.FOLDCTL_HOME) / "history-fold"


def paths(session_id: int, root: Path | None = None) -> Files:
    root = root or folder()
    return Files(str(root / "archive" / f"session-{session_id}.jsonl"), str(root / "index" / f"session-{session_id}"))


def write_archive(files: Files, messages: Sequence[Message], archive: contents.Archive) -> None:
    """Append the messages that the archive file lacks, and sync it to disk."""
    path = Path(files.archive)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with path.open("a+b") as file:
        file.seek(0)
        written = set()
        line = b"\n"
        for line in file:
            written.add(_seq(line))
        file.write(b"" if line.endswith(b"\n") else b"\n")
        missing = [message for message in messages if message.seq not in written]
        for batch in sliced(missing, BATCH):
            for message, blocks in zip(batch, archive.read(batch), strict=True):
                results = any(part.kind == "result" for part in message.parts)
                kind, source = ("tool/result", "tool") if results else (f"{message.role}/message", message.role)
                text = clean(
                    "\n".join(f"{block.tool} {contents.readable(block)}".removeprefix(" ") for block in blocks)
                )
                file.write(dumps({"seq": message.seq, "type": kind, "src": source, "text": text}) + b"\n")
        file.flush()
        os.fsync(file.fileno())


def write_tier(files: Files, snapshot: Snapshot, fold: Fold) -> None:
    assert files.tiers is not None
    Path(files.tiers).mkdir(mode=0o700, parents=True, exist_ok=True)
    text = snapshot.tier_index(fold, files.tiers)
    Path(files.tiers, f"{fold.tier}.md").write_text(f"{text}\narchive: {files.archive}\n", encoding="utf-8")


def _seq(line: bytes) -> object:
    """Returns a line's seq, or None if a crash tore the line."""
    try:
        return loads(line)["seq"]
    except Malformed:
        return None
