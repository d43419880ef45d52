"""Handing each applied fold or summary to a memory store."""

from typing import Literal, Protocol

import msgspec
from django.conf import settings
from msgspec import Struct

from sessions.engine.history.ledger import Applied
from sessions.engine.history.ranges import unpack
from sessions.models import Job, Revision
from sessions.services import jobs
from sessions.services.archive import store
from sessions.services.archive.state import SessionState
from sessions.services.upstreams import registry

ATTEMPTS = 7  # over some 23 minutes
TIMEOUT = 15


class Extraction(Struct, frozen=True, rename="camel"):
    version: int
    idempotency_key: str
    session_id: str
    source_seqs: list[int]
    checkpoint: str


class Receipt(Struct, frozen=True, rename="camel", omit_defaults=True):
    status: Literal["stored", "duplicate", "skipped", "failed"]
    idempotency_key: str = ""
    memory_ids: list[str] = []
    reason: str = ""


class ContextMemoryAdapter(Protocol):
    def extract(self, extraction: Extraction) -> Receipt:
        """May be called again with the same idempotency key, and must then store nothing new."""


class Webhook:
    def __init__(self, url: str, key: str) -> None:
        self.url = url
        self.key = key

    def extract(self, extraction: Extraction) -> Receipt:
        key = extraction.idempotency_key
        headers = {"idempotency-key": key} | ({"authorization": f"Bearer {self.key}"} if self.key else {})
        try:
            body = registry.post(self.url, headers, msgspec.json.encode(extraction), TIMEOUT)
            return msgspec.json.decode(body, type=Receipt)
        except registry.CallFailed as failure:
            return Receipt("failed", key, reason=str(failure))
        except msgspec.DecodeError:  # a plain 2xx is enough
            return Receipt("stored", key)


def adapter() -> ContextMemoryAdapter | None:
    return Webhook(settings.FOLDCTL_MEMORY_URL, settings.FOLDCTL_MEMORY_KEY) if settings.FOLDCTL_MEMORY_URL else None


def feed(state: SessionState, revision: Revision) -> None:
    if adapter():
        key = str(revision.pk)
        jobs.enqueue(Job.Kind.DELIVER_MEMORY, state.owner_id, state.id, key, ATTEMPTS, revision=revision.number)


def deliver(job: Job, revision: int) -> object:
    assert job.session is not None
    with store.reading(job.session.pk) as state:
        fold = next(e.change.fold for e in state.entries if isinstance(e, Applied) and e.revision == revision)
    if not fold or not (memory := adapter()):
        return None
    session = job.session.key or str(job.session.pk)
    key = f"foldctl-{job.session.pk}-{job.session.created_at.timestamp():.0f}-{revision}"
    receipt = memory.extract(Extraction(1, key, session, unpack(fold.span), fold.text))
    if receipt.status == "failed":
        raise jobs.TryAgain("The memory store did not take it: {reason}", reason=receipt.reason)
    return msgspec.to_builtins(receipt)
