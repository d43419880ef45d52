"""Splitting a text at the wrappers that clients put into it."""

import re
from collections.abc import Iterator, Sequence
from functools import cache

from sessions.agents.base.channels import Reader, Wrapper, doubted, first
from sessions.engine.history.speech import Utterance

BLANK = re.compile(r"\s*")


class Scanner:
    """Finds wrapped stretches in a text, in linear time."""

    def __init__(self, wrappers: Sequence[Wrapper]) -> None:
        self.wrappers = [(re.compile(wrapper.opening), wrapper) for wrapper in wrappers]
        openings = "|".join(wrapper.opening for wrapper in wrappers)
        self.opening = re.compile(openings)
        self.line = re.compile(f"\n(?={openings})")

    def split(self, text: str, bare: Reader, whole: Sequence[Reader] = ()) -> list[Utterance]:
        """`bare` reads what is not wrapped, unless one of `whole` claims the text, or all after the last wrapper."""
        if claimed := first(whole, text.lstrip()):
            return claimed
        spoken: list[Utterance] = []
        at = 0
        doubt = 0  # up to here, the text may lie inside a stretch that forged its own closing
        for start, end, wrapper, last in self._stretches(text):
            if between := text[at:start].strip():
                spoken += doubted(bare(between)) if at < doubt else bare(between)
            wrapped = wrapper.read(text[start:end]) or [Utterance("notice", text[start:end])]
            spoken += doubted(wrapped) if start < doubt else wrapped
            if wrapper.quotes:
                doubt = max(doubt, last + len(wrapper.closing))
            at = end
        if not at:
            return bare(text)
        rest = text[at:].strip()
        tail = first(whole, rest) or bare(rest)
        return spoken + (doubted(tail) if at < doubt else tail)

    def _stretches(self, text: str) -> Iterator[tuple[int, int, Wrapper, int]]:
        """Yields each wrapped stretch's start, end and wrapper, and where that wrapper's closing last occurs."""
        last = cache(text.rfind)
        fences = 0  # a wrapper inside a code fence is a quotation
        counted = 0
        start = self._next(text, 0)
        while start is not None:
            fences += text.count("```", counted, start)
            counted = start
            opened = (wrapper for opening, wrapper in self.wrappers if opening.match(text, start))
            wrapper = next((wrapper for wrapper in opened if last(wrapper.closing) >= start), None)
            if fences % 2 or not wrapper:
                start = self._next_line(text, start)
                continue
            counted = text.index(wrapper.closing, start) + len(wrapper.closing)
            yield start, counted, wrapper, last(wrapper.closing)
            start = self._next(text, counted)

    def _next(self, text: str, at: int) -> int | None:
        blank = BLANK.match(text, at)
        start = blank.end() if blank else at
        return start if self.opening.match(text, start) else self._next_line(text, start)

    def _next_line(self, text: str, at: int) -> int | None:
        return found.end() if (found := self.line.search(text, at)) else None
