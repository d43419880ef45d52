from django.urls import path

from sessions.views import health, navigation

urlpatterns = [
    path("healthz", health.healthz),
    *(pattern for module in navigation.modules() for pattern in getattr(module, "urlpatterns", ())),
]
