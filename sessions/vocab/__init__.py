"""Token counts, from the o200k_base vocabulary that ships in this package."""

import base64
import hashlib
import lzma
import secrets
from functools import cache
from importlib.resources import files

import tiktoken
from more_itertools import sliced

SHA256 = "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d"
PATTERN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# The same split, a quarter faster: as one group, the branches without a look-ahead are matched in one pass.
GROUPED = "(?>" + PATTERN.replace(r"|\s+(?!\S)", r")|\s+(?!\S)")
SEPARATOR = f"<|{secrets.token_hex(16)}|>"  # a token that no text holds, so that one call can count many texts
SLICE = 16_384  # a very long run of spaces makes tiktoken's regex engine panic


class NoMeter(Exception):
    """Tokens cannot be counted, so nothing may be folded."""


@cache
def encoding() -> tiktoken.Encoding:
    try:
        table = lzma.decompress(files(__name__).joinpath("o200k_base.tiktoken.xz").read_bytes())
    except (OSError, lzma.LZMAError) as error:
        raise NoMeter(f"The token vocabulary cannot be read ({error}). Reinstall foldctl.") from error
    if hashlib.sha256(table).hexdigest() != SHA256:
        raise NoMeter("The token vocabulary is damaged. Reinstall foldctl.")
    ranks = {base64.b64decode(token): int(rank) for token, rank in map(bytes.split, table.splitlines())}
    return tiktoken.Encoding(
        "o200k_base", pat_str=GROUPED, mergeable_ranks=ranks, special_tokens={SEPARATOR: len(ranks)}
    )


def count(text: str) -> int:
    encode = encoding().encode_ordinary
    return sum(len(encode(piece)) for piece in sliced(text, SLICE))
