from django.http import HttpResponse
from django.shortcuts import render
from django.urls import path
from django.utils.translation import gettext_lazy

from sessions.views.navigation import Link
from sessions.views.pages import SignedIn


def overview(request: SignedIn) -> HttpResponse:
    return render(request, "base.html")


urlpatterns = [path("", overview, name="overview")]
links = [Link("work", 10, "overview", gettext_lazy("Overview"), "home")]
