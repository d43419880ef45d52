"""Reading the files in a tar or zip archive. Nothing is extracted, so a member's name never becomes a path."""

import stat
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import PurePosixPath
from typing import IO, Any

from msgspec import Struct

from sessions.agents.base.compression import CHUNK, MAX_BYTES, MAX_RATIO, MB, Unreadable, allowance
from sessions.agents.base.log import LAST_SECOND

MAX_MEMBERS = 100_000
MAX_HEADER = 1 << 16  # bytes of a tar member's long name or attributes, which tarfile reads whole
TAR_MAGIC = (b"ustar\0", b"ustar ")
TAR_MAGIC_AT = 257
TAR_HEADERS = (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, tarfile.XHDTYPE, tarfile.XGLTYPE, b"X")
ZIP_MAGIC = (b"PK\3\4", b"PK\5\6")
ZIP_ENTRY = b"PK\1\2"
ZIP_ENCRYPTED = 1
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError)


class ArchiveMember(Struct, frozen=True):
    path: PurePosixPath
    size: int
    modified: float
    open: Callable[[], IO[bytes]]


def is_archive(stream: IO[bytes]) -> bool:
    start = stream.read(tarfile.BLOCKSIZE)
    stream.seek(0)
    return start.startswith(ZIP_MAGIC) or (start.startswith(TAR_MAGIC, TAR_MAGIC_AT) and b"\0" in start[:TAR_MAGIC_AT])


class FileArchive:
    """An archive's regular files. Links and devices are left out."""

    def __init__(self, stream: IO[bytes], size: int, broken: str) -> None:
        """`size` is the file's as it came, and `broken` is why its content ends early."""
        self.size = size
        self.broken = broken
        self.spent = 0
        self.members: list[ArchiveMember] = []
        listed = _in_zip if stream.read(4) in ZIP_MAGIC else _in_tar
        stream.seek(0)
        try:
            for member in listed(stream):
                self.spend(member.size)
                self.members.append(member)
        except (*DAMAGE, ValueError, RecursionError):
            self.broken = "The archive is damaged or cut short."

    def spend(self, size: int) -> None:
        """Count unpacked bytes against the archive's limit, which its packed members share."""
        self.spent += size
        if self.spent > (limit := allowance(self.size)):
            raise Unreadable(
                "The archive unpacks to more than {unpacked:,} MB. One may grow {ratio} times, and to {limit:,} MB at "
                "most. If you trust it, unpack it and import the folder.",
                unpacked=limit // MB,
                ratio=MAX_RATIO,
                limit=MAX_BYTES // MB,
            )


@contextmanager
def opened(member: ArchiveMember) -> Iterator[IO[bytes]]:
    try:
        with member.open() as stream:
            yield stream
    except DAMAGE as error:
        raise Unreadable("It cannot be unpacked: {detail}.", detail=error) from None


class TarHeader(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        """tarfile's hook for subclasses."""
        if self.size < 0 or (self.type in TAR_HEADERS and self.size > MAX_HEADER):
            raise tarfile.ReadError
        return super()._proc_member(archive)  # type: ignore[misc]


def _in_tar(stream: IO[bytes]) -> Iterator[ArchiveMember]:
    tar: Any = tarfile.TarFile(fileobj=stream, tarinfo=TarHeader)
    for count, info in enumerate(tar, 1):
        _check_count(count)
        if info.isreg():
            yield _member(info.name, info.size, info.mtime, partial(tar.extractfile, info))
    # tarfile takes a header that is cut short or damaged for the end.
    stream.seek(tar.offset)
    if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError


def _in_zip(stream: IO[bytes]) -> Iterator[ArchiveMember]:
    # zipfile reads the whole directory into memory at once.
    _check_count(sum(chunk.count(ZIP_ENTRY) for chunk in iter(partial(stream.read, CHUNK), b"")))
    archive = zipfile.ZipFile(stream)
    for info in archive.infolist():
        if not info.is_dir() and not stat.S_ISLNK(info.external_attr >> 16):
            modified = time.mktime((*info.date_time, 0, 0, -1))
            yield _member(info.filename.replace("\\", "/"), info.file_size, modified, partial(_unzip, archive, info))


def _unzip(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> IO[bytes]:
    if info.flag_bits & ZIP_ENCRYPTED:
        raise Unreadable("It is locked with a password. Unpack the archive and import the folder.")
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # zipfile bounds no other's output
        raise Unreadable("It is zipped by a method other than deflate. Unpack the archive and import the folder.")
    return archive.open(info)


def _member(name: str, size: int, modified: float, opener: Callable[[], IO[bytes]]) -> ArchiveMember:
    if size < 0:
        raise ValueError(size)
    return ArchiveMember(PurePosixPath(name), size, modified if 0 < modified < LAST_SECOND else time.time(), opener)


def _check_count(members: int) -> None:
    if members > MAX_MEMBERS:
        raise Unreadable("The archive has more than {limit:,} members, the limit.", limit=MAX_MEMBERS)
