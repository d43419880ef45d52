"""Compressed request bodies."""

import gzip
import io
import zlib
from collections.abc import Iterator
from itertools import accumulate

import zstandard

from sessions.gateway.asgi import Failure

PIECE = 2**20
DEFLATED_PIECE = PIECE // 1024  # deflate packs at most about a thousand bytes into one


def decode(body: bytes, encoding: str, limit: int) -> bytes:
    """It is measured before it is kept, so a small body that unpacks beyond the limit takes no memory."""
    name = encoding.strip().lower()
    if name in ("", "identity"):
        return body
    try:
        if all(size <= limit for size in accumulate(map(len, _pieces(body, name)))):
            return b"".join(_pieces(body, name))
    except (OSError, EOFError, zlib.error, zstandard.ZstdError) as error:
        raise Failure(400, f"The request body is not valid {encoding}: {error}") from None
    raise Failure(413, f"Unpacked, the request body is over the limit of {limit >> 20} MB (FOLDCTL_MAX_BODY_MB).")


def _pieces(body: bytes, encoding: str) -> Iterator[bytes]:
    packed = io.BytesIO(body)
    match encoding:
        case "gzip" | "x-gzip":
            read = gzip.GzipFile(fileobj=packed).read
            yield from iter(lambda: read(PIECE), b"")
        case "zstd":
            reader = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)
            yield from iter(lambda: reader.read(PIECE), b"")
        case "deflate":
            stream = zlib.decompressobj()
            while not stream.eof and (piece := packed.read(DEFLATED_PIECE)):
                yield stream.decompress(piece)
        case _:
            raise Failure(415, "A request body may be compressed with gzip, deflate or zstd.")
