from django.urls import URLPattern, path

from sessions.views import imports

session_patterns: list[URLPattern] = []
urlpatterns: list[URLPattern] = [path("import/unfollow/", imports.unfollow, name="unfollow")]
