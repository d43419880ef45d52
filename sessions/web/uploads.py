"""Receiving many files in one request. Django keeps each open, and a process may open only a few hundred."""

from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import Any

from django.core.files.uploadedfile import UploadedFile
from django.core.files.uploadhandler import FileUploadHandler, StopUpload
from django.http import HttpRequest
from more_itertools import sliced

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

    def file_complete(self, file_size: int) -> "SpooledUpload":
        self.received += 1
        upload = SpooledUpload(self.spool, self.file_name, self.content_type, file_size, self.charset)
        upload.span = range(self.spool.tell() - file_size, self.spool.tell())
        return upload


class SpooledUpload(UploadedFile):  # type: ignore[type-arg]
    """One file's part of the spool. Django closes all of a request's files together, at its end."""

    span: range

    def chunks(self, chunk_size: int | None = None) -> Iterator[bytes]:
        for piece in sliced(self.span, chunk_size or self.DEFAULT_CHUNK_SIZE):
            self.seek(piece[0])
            yield super().read(len(piece))

    def read(self) -> bytes:  # type: ignore[override]
        return b"".join(self.chunks())
