"""A browser without the browser: cookies, the CSRF token, and no redirect followed."""

import httpx2
from django.test import Client

CSRF = "t" * 32


class Visitor(httpx2.Client):
    def __init__(self, url, user=None, address=None):
        headers = {"x-csrftoken": CSRF} | ({"x-forwarded-for": address} if address else {})
        super().__init__(base_url=url, headers=headers, trust_env=False, timeout=60, verify=False)
        self.cookies.set("foldctl_csrf", CSRF, "127.0.0.1")
        if user:
            client = Client()
            client.force_login(user)
            self.cookies.set("foldctl_session", client.cookies["foldctl_session"].value, "127.0.0.1")

    def submit(self, path, **fields):
        self.headers["x-csrftoken"] = self.cookies["foldctl_csrf"]  # signing in changes it
        return self.post(path, data=fields)

    @property
    def signed_in(self):
        return self.get("/settings/").status_code == 200
