from django.urls import URLPattern, path

from sessions.views import effects

session_patterns: list[URLPattern] = [
    path("effects/", effects.listing, name="effects"),
    path("effects/preset/", effects.use_preset, name="session-preset"),
]
urlpatterns: list[URLPattern] = [path("policy/preset/", effects.use_preset, name="preset")]
