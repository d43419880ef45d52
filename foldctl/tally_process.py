"""A second process that works out the cost report's figures for each imported session, while the import reads on."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from foldctl import boot

LEAST_BYTES = 2_000_000  # with less to read, another process costs more than it saves


@contextmanager
def beside(size: int) -> Iterator[Callable[[int], object]]:
    """Gives a function that takes a session's id. The caller must store whatever the process has not by the end.

    It may fork, so enter it before starting a thread.
    """
    from django.db import connections

    if size < LEAST_BYTES or os.cpu_count() == 1:
        yield lambda session_id: None
        return
    connections.close_all()
    with multiprocessing.Pool(1, _start) as pool:
        yield lambda session_id: pool.apply_async(_tally, [session_id])


def _start() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        os.nice(10)  # on two cores, the import's own two threads come first
    boot.set_up_django()


def _tally(session_id: int) -> None:
    from sessions.services.archive import store
    from sessions.services.transfer import imports

    imports.tally([session_id])
    store.forget()
