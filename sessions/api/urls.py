"""The REST API. Its token stands in for signing in, and its description is public."""

from collections.abc import Callable
from functools import wraps
from importlib.metadata import version
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path, re_path
from django.views.decorators.csrf import csrf_exempt
from ninja import NinjaAPI, Swagger
from ninja.operation import Operation

from sessions.api import archive, base, costs, exchange, jobs, policies, revisions, sessions, tools

ABOUT = (
    "Make a token with `foldctl token create NAME`, or in the settings, and send it as a bearer token. "
    "An error is a JSON object whose `detail` says what happened."
)
# Swagger UI draws its icons from data: addresses, and sets style attributes.
DOCS_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:;"
    " connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
)


class Api(NinjaAPI):
    def get_openapi_operation_id(self, operation: Operation) -> str:
        return operation.view_func.__name__


def _with_policy(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    @wraps(view)
    def page(request: HttpRequest, **arguments: Any) -> HttpResponse:
        response = view(request, **arguments)
        response["Content-Security-Policy"] = DOCS_POLICY
        return response

    return page


@csrf_exempt
@login_not_required
def elsewhere(request: HttpRequest, rest: str = "") -> HttpResponse:
    return (
        base.problem(404, "There is no such operation. /api/docs lists them.") if rest else redirect("api:openapi-view")
    )


api = Api(
    title="foldctl", version=version("foldctl"), description=ABOUT, urls_namespace="api", auth=base.ApiToken(),
    docs=Swagger({"validatorUrl": None, "defaultModelsExpandDepth": 0}), docs_decorator=_with_policy,
)  # fmt: skip
base.explain_errors(api)
for part in (exchange, tools, sessions, revisions, archive, costs, policies, jobs):
    api.add_router("", part.router)

operations = api.urls
for pattern in operations[0]:
    assert isinstance(pattern, URLPattern)
    login_not_required(pattern.callback)
urlpatterns = [path("", elsewhere), path("", operations), re_path(r"(?P<rest>.+)", elsewhere)]
