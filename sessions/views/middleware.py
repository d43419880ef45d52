from collections.abc import Callable

from django.http import HttpRequest, HttpResponse


def dashboard(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    return get_response


def frame(request: HttpRequest) -> dict[str, object]:
    return {}
