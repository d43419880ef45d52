"""Names that a model cannot guess and must copy: files, identifiers, hashes."""

import re
from functools import lru_cache
from itertools import chain

SPACED = bytes(byte if re.fullmatch(rb"[\w.-]", bytes([byte])) else 32 for byte in range(256))
SHORTEST = 5
LONGEST = 96  # a longer run is encoded data
COMPOUND = re.compile(r"[a-z\d][A-Z]|[A-Z]{2}[a-z]{2}|[A-Za-z\d]_+[A-Za-z\d]|\w-\w+-\w")
DIGEST = re.compile(r"(?=.*\d)(?=.*[a-f])[\da-f]{7,}")
ENDING = re.compile(r"[a-z][a-z\d]{0,4}")
LETTERS = re.compile(r"[A-Za-z]{2}")


def names_in(text: str) -> set[str]:
    runs = set(text.encode(errors="replace").translate(SPACED).decode().split())  # three times as fast as a pattern
    return set(chain.from_iterable(filter(None, map(_names, runs))))


@lru_cache(maxsize=1 << 16)
def _names(run: str) -> tuple[str, ...]:
    """`cfg.retryLimit` gives `retryLimit`. A short last member may be a file's ending, so `store.py` stays whole."""
    if not SHORTEST <= len(run) <= LONGEST or run.isdigit() or (run.isalpha() and run[1:].islower()):
        return ()
    members = [member.strip("-") for member in run.strip(".").split(".")]
    found = tuple(filter(_is_name, members))
    if len(members) > 1 and ENDING.fullmatch(members[-1]) and LETTERS.search(members[-2]):
        return ".".join(members), *found
    return found


def _is_name(member: str) -> bool:
    if len(member) < SHORTEST:
        return False
    return bool((COMPOUND.search(member) and LETTERS.search(member)) or DIGEST.fullmatch(member))
