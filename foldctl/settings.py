"""Django's settings, and ours, from the environment. `docs/reference/environment.md` lists the variables."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from foldctl import home
from sessions.agents.base.vendors import VENDORS
from sessions.errors import Refused

os.environ.update(home.service_settings() | os.environ)
env = os.environ.get


def _number(name: str, default: float) -> float:
    text = env(name, "").strip()
    if text and not (re.fullmatch(r"[0-9]*\.?[0-9]+", text) and float(text) > 0):
        raise Refused(f"{name} is {text!r}, but must be a number above 0.")
    return float(text or default)


def _choice(name: str, *choices: str) -> str:
    """The first is the default."""
    if (chosen := env(name, "").lower() or choices[0]) not in choices:
        raise Refused(f"{name} is {chosen!r}, but must be one of {', '.join(choices)}.")
    return chosen


PACKAGE = Path(__file__).resolve().parent
ASSETS = PACKAGE if (PACKAGE / "templates").is_dir() else PACKAGE.parent  # a wheel holds them; a checkout, beside

FOLDCTL_HOME = home.folder()
FOLDCTL_URL = env("FOLDCTL_URL", "").rstrip("/")
FOLDCTL_UPSTREAMS = VENDORS | {
    name.removeprefix("FOLDCTL_UPSTREAM_").lower(): url.rstrip("/")
    for name, url in os.environ.items()
    if name.startswith("FOLDCTL_UPSTREAM_") and url
}
FOLDCTL_CACHE_TTL = _number("FOLDCTL_CACHE_TTL", 0) or None
FOLDCTL_MAX_BODY = int(_number("FOLDCTL_MAX_BODY_MB", 256) * 2**20)
FOLDCTL_SUMMARY_MODEL = env("FOLDCTL_SUMMARY_MODEL", "")
FOLDCTL_SUMMARY_UPSTREAM = (env("FOLDCTL_SUMMARY_UPSTREAM") or "anthropic").lower()
FOLDCTL_SUMMARY_PROTOCOL = env("FOLDCTL_SUMMARY_PROTOCOL", "")
FOLDCTL_SUMMARY_KEY = env("FOLDCTL_SUMMARY_KEY", "")
FOLDCTL_SUMMARY_KEYS = {name: key for name, key in os.environ.items() if name.startswith("FOLDCTL_SUMMARY_KEY_")}
FOLDCTL_SUMMARY_TIMEOUT = _number("FOLDCTL_SUMMARY_TIMEOUT", 120)
FOLDCTL_MEMORY_URL = env("FOLDCTL_MEMORY_URL", "")
FOLDCTL_MEMORY_KEY = env("FOLDCTL_MEMORY_KEY", "")

SECRET_KEY = env("FOLDCTL_SECRET_KEY") or home.secret_key()
if len(SECRET_KEY) < 50:
    raise Refused("FOLDCTL_SECRET_KEY must have at least 50 random characters, as from `openssl rand -hex 32`.")
DEBUG = False
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "[::1]", *env("FOLDCTL_ALLOWED_HOSTS", "").replace(",", " ").split()]
if FOLDCTL_URL:
    if not re.fullmatch(r"https?://[^/?#@\s]+", FOLDCTL_URL):
        raise Refused(f"FOLDCTL_URL is {FOLDCTL_URL!r}, but must be like https://foldctl.example.com, with no path.")
    ALLOWED_HOSTS.append(urlsplit(FOLDCTL_URL).hostname or "")
    CSRF_TRUSTED_ORIGINS = [FOLDCTL_URL]
if FOLDCTL_URL.startswith("https://"):  # a proxy in front of us ends TLS
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = LANGUAGE_COOKIE_SECURE = True
    SECURE_REDIRECT_EXEMPT = ["^healthz$"]
    SECURE_HSTS_SECONDS = 365 * 86_400
    SECURE_HSTS_INCLUDE_SUBDOMAINS = True
    SECURE_HSTS_PRELOAD = True
# Cookies are shared by all ports of a host, so ours have names of their own.
SESSION_COOKIE_NAME = "foldctl_session"
CSRF_COOKIE_NAME = "foldctl_csrf"
LANGUAGE_COOKIE_NAME = "foldctl_language"
LOGIN_URL = "sign-in"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 12}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
    {"NAME": "django.contrib.auth.password_validation.UserAttributeSimilarityValidator"},
]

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
        "OPTIONS": {
            "loaders": [
                (
                    "django.template.loaders.cached.Loader",
                    ["sessions.views.loaders.Loader", "django.template.loaders.app_directories.Loader"],
                )
            ],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "sessions.views.middleware.frame",
            ],
            "builtins": [
                "django.templatetags.i18n",
                "django.templatetags.static",
                "sessions.views.tags",
                "sessions.views.versions",
            ],
        },
    }
]
STATIC_URL = "/static/"
STATICFILES_DIRS = [ASSETS / "static"]
WHITENOISE_USE_FINDERS = True
FILE_UPLOAD_HANDLERS = ["sessions.web.uploads.SharedSpoolHandler"]
DATA_UPLOAD_MAX_NUMBER_FILES = None  # that handler has a limit, which the form can explain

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
DATABASES: dict[str, Any] = {"default": SQLITE}
if DATABASE_URL := env("DATABASE_URL"):
    import dj_database_url  # it loads Django, which the quick commands do without

    try:
        DATABASES["default"] = dj_database_url.parse(DATABASE_URL)
    except ValueError:  # its text would quote the password
        DATABASES["default"] = {}
    if DATABASES["default"].get("ENGINE") != "django.db.backends.postgresql":
        raise Refused("DATABASE_URL must be like postgres://user:password@host:5432/name, with signs percent-encoded.")
    DATABASES["default"]["OPTIONS"] = {"connect_timeout": 5} | DATABASES["default"].get("OPTIONS", {})

REDIS_URL = env("REDIS_URL", "")
CELERY_BROKER_URL = REDIS_URL or "memory://localhost/"
CELERY_BROKER_TRANSPORT_OPTIONS = (
    {"socket_connect_timeout": 2, "socket_timeout": 5} if REDIS_URL else {"polling_interval": 0.02}
)
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_TASK_IGNORE_RESULT = True
CELERY_TASK_PUBLISH_RETRY = False  # the sweep sends again what a broker lost
CELERY_WORKER_ENABLE_REMOTE_CONTROL = bool(REDIS_URL)
CELERY_WORKER_HIJACK_ROOT_LOGGER = False

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": "foldctl.journal.JsonLines"}, "raw": {}},
    "filters": {"noteworthy": {"()": "foldctl.journal.Noteworthy"}},
    "handlers": {
        "stderr": {"class": "logging.StreamHandler", "formatter": _choice("FOLDCTL_LOG_FORMAT", "json", "raw")}
    },
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "sessions": {"level": _choice("FOLDCTL_LOG_LEVEL", "warning", "info").upper()},
        "uvicorn.error": {"filters": ["noteworthy"]},
    },
}
