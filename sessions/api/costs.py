"""Where the money goes."""

from datetime import date
from zoneinfo import ZoneInfo

from django.http import StreamingHttpResponse
from ninja import Field, Query, Router, Schema

from sessions.api.base import Called, Number, Text
from sessions.engine.insights.sheets import Source
from sessions.services.reports.costs import bills, cost_tables
from sessions.services.reports.costs.bills import Report, Unit
from sessions.services.reports.costs.cost_scopes import Period, Scope
from sessions.web.bodies import streamed

router = Router(tags=["costs"])


class Wanted(Schema):
    days: Number | None = Field(None, description="The last so many times 24 hours. By default, all time.")
    since: date | None = Field(None, description="The first day.")
    until: date | None = Field(None, description="The last day.")
    time_zone: ZoneInfo = Field(ZoneInfo("UTC"), description="In which days begin, such as Europe/Paris.")
    project: Text | None = None
    agent: Text | None = None
    model: Text | None = None
    source: Source | None = None
    session: Number | None = None

    def scope(self) -> Scope:
        period = Period.of(self.time_zone, self.days, self.since, self.until)
        return Scope(period, self.project, self.agent, self.model, self.source, self.session)


@router.get("/costs", response=Report)
def get_costs(request: Called, wanted: Query[Wanted], unit: Unit | None = None) -> Report:
    """The bill of your own sessions at list prices, by cause, project, agent, model and day.

    It comes with findings, and `hurting` says whether folds made the agent get things again.
    """
    return bills.report(request.auth, wanted.scope(), unit)


@router.get("/costs.csv")
def get_costs_csv(request: Called, wanted: Query[Wanted]) -> StreamingHttpResponse:
    """One row for each day, session, model and part of the bill."""
    rows = map(str.encode, cost_tables.chunks(request.auth, wanted.scope()))
    return StreamingHttpResponse(streamed(rows), content_type="text/csv; charset=utf-8")
