from django.urls import URLPattern, path

from sessions.views import archive

session_patterns: list[URLPattern] = [
    path("archive/jump/", archive.jump, name="jump"),
    path("archive/<int:seq>/<int:place>/said/", archive.passage, name="passage"),
    path("archive/<int:seq>/<int:place>/diff/", archive.diff, name="diff"),
    path("archive/<int:seq>/<int:place>/arguments/", archive.arguments, name="arguments"),
]
urlpatterns: list[URLPattern] = []
