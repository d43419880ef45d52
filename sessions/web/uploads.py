"""Receiving many files in one request. Django keeps each open, and a process may open only a few hundred."""

import io
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from django.core.files.uploadedfile import UploadedFile
from django.core.files.uploadhandler import FileUploadHandler, StopUpload
from django.http import HttpRequest

from sessions.services.transfer.import_jobs import MAX_FILES

IN_MEMORY = 2_500_000


class SharedSpoolHandler(FileUploadHandler):
    """It stops after one file too many, so that the form can say what the limit is."""

    def __init__(self, request: HttpRequest | None = None) -> None:
        super().__init__(request)
        self.spool = SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115
        self.received = 0

    def new_file(self, *arguments: Any, **options: Any) -> None:
        if self.received > MAX_FILES:
            raise StopUpload
        super().new_file(*arguments, **options)

    def receive_data_chunk(self, raw_data: bytes, start: int) -> None:
        self.spool.write(raw_data)

    def file_complete(self, file_size: int) -> "UploadedFile[bytes]":
        self.received += 1
        part: Any = Slice(self.spool, self.spool.tell() - file_size, file_size)
        return UploadedFile(part, self.file_name, self.content_type, file_size, self.charset)


class Slice(io.RawIOBase):
    """One file's part of the spool. Django closes all of a request's files together, at its end."""

    def __init__(self, spool: IO[bytes], start: int, size: int) -> None:
        self.spool = spool
        self.start = start
        self.size = size
        self.position = 0

    def readinto(self, buffer: Any) -> int:
        self.spool.seek(self.start + self.position)
        data = self.spool.read(max(0, min(len(buffer), self.size - self.position)))
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = max(0, offset + (0, self.position, self.size)[whence])
        return self.position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self.spool.close()
        super().close()
