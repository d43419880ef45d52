"""Opening a file that may be packed with xz, gzip, bzip2 or zstd, without letting it fill the disk or the memory."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import zstandard

from sessions.errors import ReadableError

MB = 1_000_000
MAX_BYTES = 2_000 * MB
MAX_RATIO = 200  # real logs unpack to between 4 and 30 times their size
ALWAYS_ALLOWED = 16 * MB
CHUNK = 1 << 16
EXPORT_START = b'{"type":"foldctl"'  # an export is read one session at a time, and may be as large as the archive

UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\xfd7zXZ\0": lzma.open,
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    # DSH appends one frame per batch of events, and its last may be half written.
    b"\x28\xb5\x2f\xfd": lambda file: zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True),
}


class Unreadable(ReadableError):
    """A file that cannot be imported at all. The text names the cause."""


def allowance(size: int) -> int:
    """Returns the most bytes that a packed file of this size may unpack to."""
    return min(max(size * MAX_RATIO, ALWAYS_ALLOWED), MAX_BYTES)


@contextmanager
def unpacked(
    file: IO[bytes], size: int, spend: Callable[[int], None] = lambda size: None
) -> Iterator[tuple[IO[bytes], str]]:
    """The file's content, and why it ends early if it does. `spend` is told of each piece that is unpacked."""
    magic = file.read(len(EXPORT_START))
    file.seek(0)
    if size > MAX_BYTES and magic != EXPORT_START:
        raise Unreadable(
            "It is {size:,} MB, and the limit for one log is {limit:,} MB.", size=size // MB, limit=MAX_BYTES // MB
        )
    unpacker = next((opener for start, opener in UNPACKERS.items() if magic.startswith(start)), None)
    if unpacker is None:
        yield file, ""
        return
    with SpooledTemporaryFile(ALWAYS_ALLOWED) as plain, unpacker(file) as packed:
        broken = _copy(packed, plain, file, spend)
        plain.seek(0)
        yield plain, broken


def _copy(packed: Any, plain: IO[bytes], file: IO[bytes], spend: Callable[[int], None]) -> str:
    """Unpack into `plain`, and return why it ends early if it does. A bomb is stopped at its start."""
    while True:
        try:
            chunk = packed.read1(CHUNK)
        except EOFError:
            return "The packed file is cut short."
        except (OSError, lzma.LZMAError, zlib.error, zstandard.ZstdError) as error:
            raise Unreadable("It cannot be unpacked: {detail}.", detail=error) from None
        if not chunk:
            return ""
        spend(len(chunk))
        plain.write(chunk)
        if plain.tell() > (limit := allowance(file.tell())):
            raise Unreadable(
                "It unpacks to more than {unpacked:,} MB from {size:,} bytes. A packed log may grow {ratio} times, "
                "and to {limit:,} MB at most. If you trust it, unpack it first.",
                unpacked=limit // MB,
                size=file.tell(),
                ratio=MAX_RATIO,
                limit=MAX_BYTES // MB,
            )
