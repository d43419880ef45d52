"""Django's settings, and ours, from the environment. `docs/deployment.md` lists the variables."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import dj_database_url

from foldctl import home
from sessions.protocols.setups import VENDORS

env = os.environ.get
PACKAGE = Path(__file__).resolve().parent
ASSETS = PACKAGE if (PACKAGE / "templates").is_dir() else PACKAGE.parent  # a wheel holds them; a checkout, beside

FOLDCTL_HOME = home.folder()
FOLDCTL_URL = env("FOLDCTL_URL", "").rstrip("/")
FOLDCTL_UPSTREAMS = VENDORS | {
    name.removeprefix("FOLDCTL_UPSTREAM_").lower(): url.rstrip("/")
    for name, url in os.environ.items()
    if name.startswith("FOLDCTL_UPSTREAM_") and url
}
FOLDCTL_CACHE_TTL = float(env("FOLDCTL_CACHE_TTL") or 0) or None
FOLDCTL_MAX_BODY = int(env("FOLDCTL_MAX_BODY_MB") or 256) * 2**20
FOLDCTL_SUMMARY_MODEL = env("FOLDCTL_SUMMARY_MODEL", "")
FOLDCTL_SUMMARY_UPSTREAM = env("FOLDCTL_SUMMARY_UPSTREAM", "anthropic").lower()
FOLDCTL_SUMMARY_PROTOCOL = env("FOLDCTL_SUMMARY_PROTOCOL") or (
    "anthropic" if FOLDCTL_SUMMARY_UPSTREAM == "anthropic" else "chat"
)
FOLDCTL_SUMMARY_KEY = env("FOLDCTL_SUMMARY_KEY", "")
FOLDCTL_SUMMARY_TIMEOUT = float(env("FOLDCTL_SUMMARY_TIMEOUT") or 120)
FOLDCTL_MEMORY_URL = env("FOLDCTL_MEMORY_URL", "")
FOLDCTL_MEMORY_KEY = env("FOLDCTL_MEMORY_KEY", "")

SECRET_KEY = env("FOLDCTL_SECRET_KEY") or home.secret_key()
DEBUG = False
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "[::1]", *env("FOLDCTL_ALLOWED_HOSTS", "").replace(",", " ").split()]
if FOLDCTL_URL:
    ALLOWED_HOSTS.append(urlsplit(FOLDCTL_URL).hostname or "")
    CSRF_TRUSTED_ORIGINS = [FOLDCTL_URL]
# Cookies are shared by all ports of a host, so ours have names of their own.
SESSION_COOKIE_NAME, CSRF_COOKIE_NAME, LANGUAGE_COOKIE_NAME = "foldctl_session", "foldctl_csrf", "foldctl_language"
LOGIN_URL = "sign-in"

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django_htmx",
    "ninja",
    "sessions",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.auth.middleware.LoginRequiredMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "sessions.views.middleware.Dashboard",
]
ROOT_URLCONF = "foldctl.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ASSETS / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "sessions.views.middleware.frame",
            ],
            "builtins": ["django.templatetags.i18n", "django.templatetags.static", "sessions.views.tags"],
        },
    }
]
STATIC_URL = "/static/"
STATICFILES_DIRS = [ASSETS / "static"]
WHITENOISE_USE_FINDERS = True

LANGUAGE_CODE = "en"
LANGUAGES = [("en", "English"), ("zh-hans", "简体中文")]
TIME_ZONE = "UTC"
USE_TZ = True

DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
SQLITE = {
    "ENGINE": "django.db.backends.sqlite3",
    "NAME": FOLDCTL_HOME / "foldctl.sqlite3",
    "OPTIONS": {
        "transaction_mode": "IMMEDIATE",
        "timeout": 30,
        "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON",
    },
}
DATABASES: dict[str, Any] = {"default": dj_database_url.config() if env("DATABASE_URL") else SQLITE}

REDIS_URL = env("REDIS_URL", "")
CELERY_BROKER_URL = REDIS_URL or "memory://localhost/"
CELERY_BROKER_TRANSPORT_OPTIONS = {"socket_connect_timeout": 2} if REDIS_URL else {"polling_interval": 0.02}
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_TASK_IGNORE_RESULT = True
CELERY_TASK_PUBLISH_RETRY = False  # the sweep sends again what a broker lost
CELERY_WORKER_ENABLE_REMOTE_CONTROL = bool(REDIS_URL)
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
CELERY_BEAT_SCHEDULE = {"sweep": {"task": "sessions.tasks.sweep", "schedule": 5.0, "options": {"expires": 5}}}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"stderr": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
}
