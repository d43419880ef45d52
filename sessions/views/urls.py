from django.urls import path

from sessions.views import health

urlpatterns = [path("healthz", health.healthz)]
