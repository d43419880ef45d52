"""Words as search sees them: without case or endings, and with a name's parts as words of their own."""

import re
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from more_itertools import longest_common_prefix
from Stemmer import Stemmer

from sessions.engine.history.messages import clean

# The stored index depends on all of these. To change one, delete the search filters and chunks in a migration.
UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"  # Chinese, Japanese and Korean
LETTER = rf"[^\W\d_{UNSPACED}]"
SMALL = rf"[^\W\d_A-Z{UNSPACED}]"
WORD = re.compile(rf"[^\W_{UNSPACED}]+")
PART = re.compile(rf"(?<![A-Z])[A-Z]+(?!{SMALL})|[A-Z]{SMALL}+|(?<!{LETTER}){SMALL}+|(?<!\d)\d+")
RUN = re.compile(f"[{UNSPACED}]+")
LONGEST_WORD = 80  # characters; a longer one is encoded data, which only exact text finds
INNER_WORD = re.compile(rf"(?<=[\s!-/:-@\[-`])[a-z0-9]{{2,{LONGEST_WORD}}}(?=[\s!-/:-@\[-`])")  # between ASCII signs
QUOTED = re.compile(r'["“]([^"“”]*[^"“”\s][^"“”]*)["”]')
MOST_TERMS = 24  # of a query; each costs a look in the index

Span = tuple[int, int]
_stemmer = Stemmer("english", 0)  # with no cache of its own
_stemming = threading.Lock()  # a stemmer has state


@lru_cache(maxsize=2**16)
def stem(word: str) -> str:
    with _stemming:
        return str(_stemmer.stemWord(word.casefold()))


def stems_in(text: str) -> set[str]:
    """All that an index must hold for a text. Where no spaces part the words, that is each character and each pair."""
    found = {stem(form) for word in set(WORD.findall(text)) for form in _forms(word)}
    for run in RUN.findall(text):
        found.update(run, _pairs(run))
    return found


def _forms(word: str) -> list[str]:
    """The word and its parts: `parseURL`, `parse` and `URL`."""
    if len(word) > LONGEST_WORD:
        return []
    return [word, *(part for part in PART.findall(word) if len(part) > 1)]


def _pairs(run: str) -> list[str]:
    return [first + second for first, second in pairwise(run)]


def _unspaced(query: str) -> list[str]:
    """What stands for the words of a query where no spaces part them: each pair, or a character that is alone."""
    return [pair for run in RUN.findall(query) for pair in _pairs(run) or [run]]


def folded(text: str) -> str:
    """The text as search texts are stored."""
    return clean(text).casefold()


def spellings(text: str) -> list[str]:
    """A folded text with each kind of line end, since nobody can see which kind a message has."""
    unix = text.replace("\r\n", "\n")
    return list(dict.fromkeys([text, unix, unix.replace("\n", "\r\n")]))


class Term(NamedTuple):
    """One word of a query."""

    stem: str
    root: str  # the letters that all its forms start with, which a plain scan can look for

    @classmethod
    def of(cls, word: str) -> "Term":
        root = "".join(longest_common_prefix([word.casefold(), stem(word)]))
        if len(root) > 2 and root[-1] in "eiy":  # use and using, policy and policies
            root = root[:-1]
        return cls(stem(word), root)


def inner_terms(text: str) -> list[Term]:
    """The words that a message must have whole, if it has this folded text. Those at its ends may go on."""
    return [Term.of(word) for word in [*INNER_WORD.findall(text), *_unspaced(text)][:MOST_TERMS]]


class Wording(NamedTuple):
    """What a query asks for."""

    whole: str  # folded; a text that has this is an exact match
    required: tuple[str, ...]  # folded; a hit has all of these
    terms: tuple[Term, ...]

    @classmethod
    def literal(cls, query: str) -> "Wording":
        return cls(folded(query), (folded(query),), ())

    @classmethod
    def of(cls, query: str) -> "Wording":
        query = clean(query)
        if alone := QUOTED.fullmatch(query):
            return cls.literal(alone[1])
        rest = QUOTED.sub(" ", query)
        words = [form for word in WORD.findall(rest) for form in _forms(word)]
        words = [word for word in words if len(word) > 1 or word.isdigit()] or words  # "a" tells nothing, slowly
        words += _unspaced(rest)
        terms = list({term.stem: term for term in map(Term.of, words)}.values())
        required = tuple(map(folded, QUOTED.findall(query)))
        return cls(folded(query), required, tuple(terms[:MOST_TERMS])) if terms or required else cls.literal(query)


class Text:
    """A clean text, to find things in whatever their case."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.folded = text.casefold()

    def exact(self, wanted: str) -> Iterator[Span]:
        """Where a folded text is."""
        for found in _pattern(wanted).finditer(self.folded):
            if len(self.folded) == len(self.text):
                yield found.span()
            else:
                yield bisect_right(self._ends, found.start()), bisect_left(self._ends, found.end()) + 1

    def forms(self, term: Term) -> Iterator[Span]:
        """Where the term is, in any of its forms, as a word or as a part of a name."""
        for start, end in self.exact(term.root):
            if part := PART.match(self.text, start):
                if stem(part[0]) == term.stem:
                    yield part.span()
                elif (word := WORD.match(self.text, start, start + LONGEST_WORD)) and stem(word[0]) == term.stem:
                    yield word.span()
            elif RUN.match(term.root):
                yield start, end

    @cached_property
    def _ends(self) -> list[int]:
        """Of each character, once folded. A letter such as ß folds to two."""
        return list(accumulate(map(len, map(str.casefold, self.text))))


@lru_cache(maxsize=256)
def _pattern(wanted: str) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, spellings(wanted))))
