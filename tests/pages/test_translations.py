import ast

from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import translation

from sessions.errors import NotFound, Stale
from sessions.models import Job
from sessions.services import jobs
from sessions.services.transfer import import_jobs
from sessions.views.errors import stored_error, translated
from tests.pages import catalogue

CHINESE = {"accept-language": "zh-CN"}


def test_every_string_has_its_chinese():
    assert catalogue.untranslated(catalogue.stored()) == [], "Run `make translations`, and fill in what it lists."


def test_a_string_that_lost_its_chinese_or_a_placeholder_is_noticed():
    stored = catalogue.stored()
    stored["Overview"].string = ""
    stored["%(span)s ago"].string = "以前"
    assert {"Overview", "%(span)s ago"} <= set(catalogue.untranslated(stored))


def test_the_compiled_file_is_current():
    assert catalogue.MO.read_bytes() == catalogue.compiled(catalogue.stored()), "Run `make translations`."


def test_no_error_has_its_values_written_into_its_message():
    formatted = [(path, node) for path, node in catalogue.error_messages() if isinstance(node, ast.JoinedStr)]
    words = [(path, part) for path, node in formatted for part in node.values if isinstance(part, ast.Constant)]
    assert [f"{path}:{part.lineno}" for path, part in words if part.value.strip(" .")] == []


def test_an_error_is_translated_with_its_values():
    missing = NotFound("Session {session} has no revision {number}.", session=7, number=12)
    message = "Revision {revision} is {state}, so it cannot be {new_state}."
    stale = Stale(message, revision=3, state="rejected", new_state="approved")
    with translation.override("zh-hans"):
        assert translated(missing.text) == "会话 7 没有修订 12。"
        assert translated(stale.text) == "修订 3 的状态是“已拒绝”，不能改为“已批准”。"
        assert translated(NotFound("Nobody {0} wrote this.").text) == "Nobody {0} wrote this."
        assert str(missing) == "Session 7 has no revision 12."
    assert translated(stale.text) == "Revision 3 is rejected, so it cannot be approved."


def test_a_stored_error_that_cannot_be_translated_is_shown_in_english():
    with translation.override("zh-hans"):
        for stored in (None, "", {}, {"message": "There is no job {job}.", "params": {}}):
            assert stored_error("There is no job 7.", stored) == "There is no job 7."


def test_stored_errors_follow_the_viewers_language(client, user):
    broken = import_jobs.start_upload(user, [SimpleUploadedFile("log.jsonl.gz", b"\x1f\x8bnot gzip at all")])
    failed = jobs.named(jobs.enqueue(Job.Kind.IMPORT_UPLOAD, user.pk, most_attempts=1, unknown=True))
    for job in (broken, failed):
        jobs.run(job.pk)
        assert jobs.wait(job.pk, 20)
    assert "无法解压：" in client.get("/import/", headers=CHINESE).text
    assert "It cannot be unpacked: " in client.get("/import/").text
    assert "TypeError：详情见服务器日志。" in client.get("/jobs/", headers=CHINESE).text
    assert jobs.named(failed.pk).error == "TypeError: the server's log has the details."


def test_the_language_follows_the_browser_until_one_is_chosen(client):
    assert "概览" in client.get("/jobs/", headers=CHINESE).text
    client.post("/preferences/", {"language": "en"})
    assert "概览" not in client.get("/jobs/", headers=CHINESE).text
