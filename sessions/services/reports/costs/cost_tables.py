"""A bill as CSV, for a pivot table: one row for each day, session, model and part. Its dollars add up to the bill."""

import csv
import io
import re
from collections.abc import Iterator

from django.contrib.auth.models import User
from more_itertools import map_reduce, sliced

from sessions.engine.insights.statements import merged
from sessions.services.reports.costs import cost_scopes
from sessions.services.reports.costs.cost_scopes import Scope

COLUMNS = ("day", "session", "title", "project", "agent", "model", "cause", "part", "detail", "tokens", "dollars")
BATCH = 100  # sessions in memory at once
# A spreadsheet may take any other start for a formula, and any text without a word for a number, date or truth value.
STARTS_AS_TEXT = re.compile(r"[\w/]")
MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
CONVERTED = re.compile(rf"true|false|(?:{MONTH}[ /-]?)?\d[\d\s.,:/%e+-]*(?:[ap]m|{MONTH}[\d ,/-]*)?", re.IGNORECASE)
# Where semicolons or tabs divide columns, as in much of Europe, our quotes do not hold a cell together.
INNER_FORMULA = re.compile(r'(?<=[;\t\r\n])(?=[ "]*[=+@-])')


def chunks(user: User, scope: Scope) -> Iterator[str]:
    """The sessions are found at once, so that a refusal comes before the first row."""
    return _chunks(cost_scopes.spenders(cost_scopes.sessions_in(user, scope)), scope)


def _chunks(spenders: dict[int, cost_scopes.Spender], scope: Scope) -> Iterator[str]:
    yield ",".join(COLUMNS) + "\r\n"
    for batch in sliced(list(spenders), BATCH):
        out = io.StringIO()
        writer = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC)
        for pk, sheets in sorted(cost_scopes.sheets_of(batch).items()):
            named = [as_text(each) for each in (spenders[pk].title, spenders[pk].project, spenders[pk].agent)]
            days = map_reduce(filter(scope.covers, sheets), lambda sheet: (scope.period.day(sheet.start), sheet.model))
            for (day, model), alike in days.items():
                for line in merged(line for sheet in alike for line in sheet.lines):
                    figures = round(line.tokens), round(line.dollars, 9) + 0.0
                    if any(figures):
                        writer.writerow([day, pk, *named, as_text(model), *map(as_text, line.account), *figures])
        yield out.getvalue()


def as_text(cell: str) -> str:
    safe = not cell or (STARTS_AS_TEXT.match(cell) and not CONVERTED.fullmatch(cell))
    text = INNER_FORMULA.sub("'", cell)
    return text if safe else f"'{text}"
