import sys
from contextlib import suppress

QUICK = ("status", "url")


def main() -> None:
    if len(sys.argv) > 1 and sys.argv[1] in QUICK:
        from foldctl import quick

        if (line := quick.answer(sys.argv[1], sys.argv[2:])) is not None:
            with suppress(OSError), sys.stdout.buffer as out:  # a status bar may have stopped reading
                out.write(f"{line}\n".encode())
            return

    from foldctl import cli

    cli.main()


if __name__ == "__main__":
    main()
