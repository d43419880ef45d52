from django.urls import URLPattern

session_patterns: list[URLPattern] = []
urlpatterns: list[URLPattern] = []
