"""Telling what was cut from a secret from ordinary words that the secret happens to contain.

`postgresql://shop:pw@loc…` is a cut-off part of a database's address. `localhost` in "test against localhost" is not.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from sessions.engine.history.quotes import CLOSE, OPEN, fence
from sessions.services.archive.redaction import ARMOUR, OWN_LINE, PURGED, SHORTEST, one_line, spellings

SHORTEST_MARKED = 4  # of a part that is known to be cut off, since an ellipsis or a note says so
LONGEST_WORD = 20
LONGEST_NUMBER = 5
MOST_WORDS = 2  # that a text shares with a secret by chance
MARK_CHARS = 16
FRAME = ' \t\r\n"'  # at a fragment's ends, these are as likely to belong to the text around it
RUN = re.compile(r"[^\W_]+")
PUNCTUATION = re.compile(r"^\W+|\W+$")


class Cut(NamedTuple):
    """What stands before the start of a text that was cut, and after its end."""

    before: re.Pattern[str]
    after: re.Pattern[str]


MARKED = Cut(
    re.compile(rf"(…|\.\.\.)[\]{OPEN}]? ?\Z"),
    re.compile(rf" ?{CLOSE}?\s?[\[(]?(…|\.\.\.|continues\)|truncated)"),
)
EDGE = Cut(re.compile(rf'(\A|[{OPEN}"\n]) ?\Z'), re.compile(rf' ?(\Z|[{CLOSE}"\n]|\\")'))
GAP = Cut(re.compile(r"""(\A|[\s"'`])\Z"""), re.compile(r"""\Z|[\s"'`]"""))


class SecretPart(NamedTuple):
    """A stretch of a text that is in a secret too."""

    text: str
    before: str
    after: str

    @property
    def runs(self) -> list[str]:
        return RUN.findall(self.text)

    @property
    def looks_random(self) -> bool:
        return any(len(run) >= SHORTEST and not _is_word(run) for run in self.runs)

    @property
    def is_word_or_two(self) -> bool:
        """The ends of longer words that it reaches into do not count."""
        touching = (self.before[-1:] + self.text[0]).isalnum() + (self.text[-1] + self.after[:1]).isalnum()
        return len(self.runs) - touching <= MOST_WORDS and "_" not in self.text and all(map(_is_word, self.runs))


class PartRemover:
    """Removes parts of secrets, which takes the secrets themselves. Whole ones are the `Scrubber`'s."""

    def __init__(self, secrets: Iterable[str]) -> None:
        bare = [ARMOUR.sub("", secret).strip() for secret in secrets]
        self._forms = {form for secret in bare for form in spellings(secret) if len(form) >= SHORTEST}
        self._forms |= {fence(form)[1:-1] for form in self._forms}
        self._forms |= {form.strip(FRAME) for form in self._forms if len(form.strip(FRAME)) >= SHORTEST}
        self._runs = {run for form in self._forms for run in RUN.findall(form)}
        self._windows = {form[at : at + SHORTEST] for form in self._forms for at in range(len(form) - SHORTEST + 1)}
        self._ends = {end for form in self._forms for end in (form[:OWN_LINE], form[-OWN_LINE:])}
        sizes = range(SHORTEST_MARKED, SHORTEST)
        self._stubs = {stub for form in self._forms for size in sizes for stub in (form[:size], form[-size:])}

    def from_original(self, text: str) -> str:
        """For what a client sent, where a tool may have cut a secret short. It loses only what plainly was."""
        if len(text) < OWN_LINE or not any(end in text for end in self._ends):
            return text
        return _without(text, self._spans(text), self._was_truncated)

    def from_derived(self, text: str, was_said: Callable[[str], bool]) -> str:
        """For what was made from a conversation. Words that the conversation has apart from the secret stay."""

        def is_secret(fragment: SecretPart) -> bool:
            return not self._is_ordinary(fragment) and not was_said(one_line(PUNCTUATION.sub("", fragment.text)))

        def is_stub(fragment: SecretPart) -> bool:
            return self._is_cut(fragment, MARKED) and is_secret(fragment)

        text = _without(text, self._spans(text), is_secret)
        return _without(text, self._stub_spans(text), is_stub)

    def _was_truncated(self, fragment: SecretPart) -> bool:
        if len(fragment.text) < OWN_LINE:
            return False
        if self._is_cut(fragment, MARKED):
            is_most = any(fragment.text in form and 2 * len(fragment.text) >= len(form) for form in self._forms)
            return fragment.looks_random or is_most
        return self._is_cut(fragment, GAP) and fragment.looks_random and not self._runs.issuperset(fragment.runs)

    def _is_ordinary(self, fragment: SecretPart) -> bool:
        """A summary or a person may use such words even if the conversation did not."""
        if not fragment.is_word_or_two or self._is_cut(fragment, MARKED):
            return False
        is_whole_word = len(fragment.runs) == 1 and self._runs.issuperset(fragment.runs)
        return is_whole_word or not self._is_cut(fragment, EDGE)

    def _is_cut(self, fragment: SecretPart, cut: Cut) -> bool:
        """Whether each end of the fragment is either the secret's own or a cut."""
        starts = cut.before.search(fragment.before) or any(form.startswith(fragment.text) for form in self._forms)
        ends = cut.after.match(fragment.after) or any(form.endswith(fragment.text) for form in self._forms)
        return bool(starts and ends)

    def _spans(self, text: str) -> list[tuple[int, int]]:
        spans: list[tuple[int, int]] = []
        for at in range(len(text) - SHORTEST + 1):
            if text[at : at + SHORTEST] in self._windows:
                start = spans.pop()[0] if spans and at < spans[-1][1] else at
                spans.append((start, at + SHORTEST))
        return spans

    def _stub_spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Beginnings and endings that are too short for a window. The longest at each place comes first."""
        spans = [found.span() for stub in self._stubs if stub in text for found in re.finditer(re.escape(stub), text)]
        yield from sorted(spans, key=lambda span: (span[0], -span[1]))


def _without(text: str, spans: Iterable[tuple[int, int]], is_secret: Callable[[SecretPart], bool]) -> str:
    kept: list[str] = []
    done = 0
    for start, end in spans:
        start = end - len(text[start:end].lstrip(FRAME))
        end = start + len(text[start:end].rstrip(FRAME + "\\"))
        fragment = SecretPart(text[start:end], text[max(0, start - MARK_CHARS) : start], text[end : end + MARK_CHARS])
        if done <= start < end and is_secret(fragment):
            kept += text[done:start], PURGED
            done = end
    return "".join([*kept, text[done:]])


def _is_word(run: str) -> bool:
    if run.isdigit():
        return len(run) <= LONGEST_NUMBER
    return len(run) <= LONGEST_WORD and run.isalpha() and (run.islower() or run.istitle() or run.isupper())
