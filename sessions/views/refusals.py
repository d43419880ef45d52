"""Services word their refusals in English for every door. Pages find each in the catalogue by its pattern."""

import re
from functools import cache

from django.utils.translation import get_language, gettext, trans_real

from sessions.engine.messages import clean
from sessions.views.words import STATES

LONGEST = 400  # a pattern with several blanks is slow to rule out on a long text
BLANK = re.compile(r"\{\d\}")


def translated(text: str) -> str:
    """A catalogue entry such as "There is no session {0}." stands for each text that fills its blanks."""
    text = clean(str(text))
    if (whole := gettext(text)) != text:
        return whole
    for pattern, translation in _patterns(get_language()):
        if len(text) <= LONGEST and (found := pattern.fullmatch(text)):
            return translation.format(*(STATES.get(blank) or (blank and translated(blank)) for blank in found.groups()))
    return text


@cache
def _patterns(language: str) -> list[tuple[re.Pattern[str], str]]:
    entries = trans_real.translation(language)._catalog.items()  # type: ignore[attr-defined]
    blanks = [(key, text) for key, text in entries if isinstance(key, str) and BLANK.search(key)]
    blanks.sort(key=lambda entry: -len(entry[0]))
    return [(re.compile("(.*?)".join(map(re.escape, BLANK.split(key))), re.DOTALL), text) for key, text in blanks]
