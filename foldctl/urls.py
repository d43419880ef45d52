from django.urls import include, path

urlpatterns = [
    path("api/", include("sessions.api.urls")),
    path("", include("sessions.views.urls")),
]
