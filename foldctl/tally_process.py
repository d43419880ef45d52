"""A second process that works out the cost report's figures for each imported session, while the import reads on."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection

from foldctl import boot

LEAST_BYTES = 2_000_000  # with less to read, another process costs more than it saves


@contextmanager
def beside(size: int) -> Iterator[Callable[[int], None]]:
    """Gives a function that takes a session's id. The caller must store whatever the process has not by the end.

    It may fork, so enter it before starting a thread.
    """
    from django.db import connections

    if size < LEAST_BYTES or os.cpu_count() == 1:
        yield lambda session_id: None
        return
    connections.close_all()
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.Process(target=_work, args=(receiver, sender))
    process.start()
    receiver.close()

    def send(session_id: int) -> None:
        with suppress(OSError):
            sender.send(session_id)

    try:
        yield send
    finally:
        process.terminate()
        process.join()
        sender.close()


def _work(receiver: Connection, sender: Connection) -> None:
    sender.close()  # so that the pipe ends if the import is killed
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        os.nice(10)  # on two cores, the import's own two threads come first
    boot.set_up_django()

    from sessions.services.archive import store
    from sessions.services.transfer import imports

    with suppress(EOFError):
        while True:
            imports.tally([receiver.recv()])
            store.forget()
