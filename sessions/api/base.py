"""What surrounds every operation: the token, paging, and errors that say what to do."""

import logging
from collections.abc import Callable
from typing import Annotated, Any

from django.contrib.auth.models import User
from django.core.exceptions import RequestDataTooBig
from django.db import Error as DatabaseError
from django.http import HttpRequest, JsonResponse
from ninja import Field, NinjaAPI, Schema
from ninja.errors import AuthenticationError, HttpError, ValidationError
from ninja.pagination import LimitOffsetPagination, paginate
from ninja.security import HttpBearer
from pydantic import AfterValidator

from sessions.engine.history.messages import clean
from sessions.errors import Refused
from sessions.services.accounts import tokens
from sessions.services.policy.policies import InvalidPolicy

logger = logging.getLogger(__name__)
BAD_TOKEN = (
    "Send an API token as `Authorization: Bearer fa_...`. A revoked token or a gateway token does not open this."
)
Text = Annotated[str, AfterValidator(clean)]
Number = Annotated[int, Field(ge=0, lt=2**31)]


class Called(HttpRequest):
    """A request whose token has been checked."""

    auth: User


class ApiToken(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> User | None:
        return tokens.api_user(token)


class Paging(LimitOffsetPagination):
    class Input(Schema):
        limit: int = Field(50, ge=1, le=200)
        offset: Number = 0


paged: Callable[[Callable[..., Any]], Callable[..., Any]] = paginate(Paging)


class ProblemOut(Schema):
    detail: str
    problems: dict[str, str] = Field({}, description="For invalid input, what is wrong with each field.")


def problem(status: int, detail: str, problems: dict[str, str] | None = None) -> JsonResponse:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return JsonResponse({"detail": detail, "problems": problems or {}}, status=status, headers=headers)


def explain_errors(api: NinjaAPI) -> None:
    for kind in (Exception, HttpError, ValidationError):
        api.add_exception_handler(kind, _explained)


def _explained(request: HttpRequest, error: Any) -> JsonResponse:
    match error:
        case AuthenticationError():
            return problem(401, BAD_TOKEN)
        case HttpError():
            return problem(error.status_code, str(error))
        case ValidationError():
            problems = {_field(each["loc"]): each["msg"] for each in error.errors}
            return problem(422, " ".join(f"{name}: {text}." for name, text in problems.items()), problems)
        case InvalidPolicy():
            return problem(422, str(error), error.problems)
        case Refused():
            return problem(error.status, str(error))
        case RequestDataTooBig():
            return problem(413, "The body is over 2.5 MB. Only prepare, report and uploads take more.")
    logger.error("The API failed", exc_info=error)
    if isinstance(error, DatabaseError):
        return problem(503, "The database cannot be reached or written. Try again.")
    return problem(500, "foldctl failed. The server's log has the details.")


def _field(place: tuple[object, ...]) -> str:
    """A body's place starts with the name of our own parameter, which the caller never sees."""
    return ".".join(map(str, place[2 if place[0] == "body" else 1 :])) or str(place[0])
