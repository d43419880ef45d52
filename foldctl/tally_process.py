"""A second process that works out the cost report's figures for each imported session, while the import reads on."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from foldctl import boot

LEAST_BYTES = 5_000_000  # with less to read, the import ends before another process has started


@contextmanager
def beside(size: int) -> Iterator[Callable[[int], None]]:
    """Gives a function that takes a session's id. The caller must store whatever the process has not by the end."""
    if size < LEAST_BYTES or os.cpu_count() == 1:
        yield lambda session_id: None
        return
    command = [sys.executable, "-P", "-m", __name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0) as process:

        def send(session_id: int) -> None:
            assert process.stdin
            with suppress(OSError):
                process.stdin.write(b"%d\n" % session_id)

        try:
            yield send
        finally:
            process.terminate()


def main() -> None:
    boot.set_up_django()

    from sessions.services.archive import store
    from sessions.services.policy import catalog
    from sessions.services.policy.providers import Model
    from sessions.services.reports import tallies

    catalog.window(Model("claude"))  # loads the prices while the first log is read
    for line in sys.stdin:
        tallies.store([int(line)])
        store.forget()


if __name__ == "__main__":
    main()
