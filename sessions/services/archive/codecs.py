"""How bytes and the engine's values are held in binary columns."""

import threading
from functools import cache
from typing import Any

import msgspec
import zstandard

Blob = bytes | memoryview


class Zstd(threading.local):
    """Setting a compressor up takes longer than a typical message does, and threads cannot share one."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(write_checksum=True)
        self.decompressor = zstandard.ZstdDecompressor()


_zstd = Zstd()


def compress(raw: bytes) -> bytes:
    return _zstd.compressor.compress(raw)


def decompress(packed: Blob) -> bytes:
    return _zstd.decompressor.decompress(packed)


def pack(value: object) -> bytes:
    return msgspec.msgpack.encode(value)


def unpack(packed: Blob, kind: Any) -> Any:
    return _decoder(kind).decode(packed)


@cache
def _decoder(kind: Any) -> "msgspec.msgpack.Decoder[Any]":
    return msgspec.msgpack.Decoder(kind)
