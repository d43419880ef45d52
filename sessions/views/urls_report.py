from django.urls import URLPattern, path

from sessions.views import costs

session_patterns: list[URLPattern] = []
urlpatterns: list[URLPattern] = [
    path("costs/", costs.page, name="costs"),
    path("costs.csv", costs.table, name="costs-csv"),
]
