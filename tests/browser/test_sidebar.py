"""Someone who is alone on their machine has Jobs and Decisions in the sidebar only when they are of use."""

import pytest
from playwright.sync_api import expect

from tests.server import Server

pytestmark = pytest.mark.slow

FAIL_A_JOB = """
from django.contrib.auth.models import User
from django.utils import timezone
from sessions.models import Job
Job.objects.create(owner=User.objects.get(), kind="simulate", state="failed", finished_at=timezone.now())
"""
CLEAR_JOBS = "from sessions.models import Job; Job.objects.all().delete()"
ADD_A_USER = "from sessions.services.accounts import user_admin; user_admin.create(None, 'bo')"


def test_jobs_and_decisions_are_listed_in_trouble_or_in_a_team(browser, tmp_path):
    with Server(tmp_path) as alone, browser.new_context(base_url=alone.url) as context:
        page = context.new_page()
        page.goto(alone.command("login").stdout.strip())
        links = page.locator("#sidebar").locator("[href='/jobs/'], [href='/decisions/']")
        page.goto("/settings/data/")
        expect(links).to_have_count(0)
        page.get_by_role("link", name="Decisions").click()
        expect(links).to_have_count(2)
        for change, count in ((FAIL_A_JOB, 2), (CLEAR_JOBS, 0), (ADD_A_USER, 2)):
            alone.python(change)
            page.goto("/policy/")
            expect(links).to_have_count(count)
