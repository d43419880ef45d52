from django.urls import URLPattern, path

from sessions.views import session_actions

session_patterns = [
    path("pause/", session_actions.pause, {"paused": True}, name="pause"),
    path("resume/", session_actions.pause, {"paused": False}, name="resume"),
    path("cancel-release/", session_actions.cancel_release, name="cancel-release"),
]
urlpatterns: list[URLPattern] = []
