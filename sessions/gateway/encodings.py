"""Compressed request bodies."""

import gzip
import io
import zlib

import zstandard

from sessions.gateway.asgi import Failure


def decode(body: bytes, encoding: str, limit: int) -> bytes:
    try:
        match encoding.strip().lower():
            case "" | "identity":
                return body
            case "gzip" | "x-gzip":
                plain = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1)
            case "deflate":
                plain = zlib.decompressobj().decompress(body, limit + 1)
            case "zstd":
                plain = zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True).read(limit + 1)
            case _:
                raise Failure(415, "A request body may be compressed with gzip, deflate or zstd.")
    except (OSError, EOFError, zlib.error, zstandard.ZstdError) as error:
        raise Failure(400, f"The request body is not valid {encoding}: {error}") from None
    if len(plain) > limit:
        raise Failure(413, f"Unpacked, the request body is over the limit of {limit >> 20} MB (FOLDCTL_MAX_BODY_MB).")
    return plain
