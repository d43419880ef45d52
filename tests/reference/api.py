"""Every REST operation, from the OpenAPI document."""

from more_itertools import map_reduce

from sessions.api.urls import api
from tests.reference import codes, table

OPENING = """\
# API operations

[Use the API and MCP](../guide/api.md) shows how to call these. A running server describes every body and response at
`/api/docs`, and as OpenAPI at `/api/openapi.json`.

`branch` picks a branch, by default the main conversation's latest. Lists take `limit` (default 50, at most 200) and
`offset`, and return `items` and `count`. Imports, simulations and `compact` answer 202 with a job."""
ERRORS = """\
## Errors

An error is `{"detail": "...", "problems": {"field": "..."}}`.

| Status | Meaning |
| --- | --- |
| 400, 422 | The request was refused or invalid. Nothing changed. |
| 401 | The API token is missing or revoked. |
| 403 | Your share of the session does not allow this. |
| 404 | It does not exist, or you may not see it. |
| 409 | It is out of date, such as a superseded proposal or a ticket that was already reported. |
| 413 | The body is over `FOLDCTL_MAX_BODY_MB` for `prepare`, `report` and `import`, or over 2.5 MB elsewhere. |
| 503 | The database is down. Meanwhile, send your request straight to the provider. |"""


def blocks():
    yield OPENING
    paths = api.get_openapi_schema()["paths"]
    operations = [(method, path, each) for path, methods in paths.items() for method, each in methods.items()]
    for tag, tagged in map_reduce(operations, lambda operation: operation[2]["tags"][0]).items():
        yield f"## {tag.capitalize()}"
        yield table(("Operation", "What it does", "Query"), [_row(*operation) for operation in tagged])
    yield ERRORS


def _row(method, path, operation):
    name = f"`{method.upper()} {path}`"
    assert operation.get("description"), f"{name} has no docstring"
    query = [each["name"] for each in operation.get("parameters", ()) if each["in"] == "query"]
    return name, operation["description"], codes(query)
