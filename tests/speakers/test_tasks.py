"""What each agent says of work in the background, in the words that the real programs sent."""

import json
import time

import pytest

from sessions.agents import speakers
from sessions.engine.history.messages import Block
from sessions.protocols.jsonbytes import canonical
from tests.speakers.wire import call, message, notification, reminder, result

STARTED = "Command running in background with ID: b1. Output is being written to: /t/b1.output. You will be notified."
TIMED_OUT = (
    "Command did not complete within its 2s timeout and was moved to the background (ID: b1). "
    "Output is being written to: /t/b1.output. It is running now: do not start a second copy while it runs."
)
BY_USER = "Command was manually backgrounded by user with ID: b1. Output is being written to: /t/b1.output"
LAUNCHED = "Async agent launched successfully. (This tool result is internal metadata.)\nagentId: a1 (internal ID)"
SPAWNED = "Spawned successfully. (Internal metadata.)\nagent_id: amate-c4\nname: mate\nThe agent is now running."
POLLED = "<retrieval_status>success</retrieval_status>\n\n<task_id>b1</task_id>\n\n<task_type>local_bash</task_type>"
HEADER = "Chunk ID: 24e30e\nWall time: 0.3012 seconds\n"
PROMOTED = "[still running after 2000ms; moved to background job bash-3e]\nThe command keeps running in the background."
MOVED = (
    "Command moved to the background (shell ID: sh_1).\nOutput is streaming to: /t/sh_1.out\n"
    "You will be notified automatically when the command finishes."
)


def answer(tool, text, **arguments):
    return "user", message(result(text)).blocks[0], call(tool, **arguments)


def said(text, role="user"):
    return role, message(text, role=role).blocks[0], None


def sessions(listed):
    return said(f"<command_sessions>{listed}</command_sessions>", "system")


def from_agent(author, kind):
    text = f"Message Type: {kind}\nTask name: /root\nSender: {author}\nPayload:\nNo mice."
    item = {"type": "agent_message", "author": author, "content": [{"type": "input_text", "text": text}]}
    return "user", Block("other", canonical(item)), None


def running(*history):
    started = []
    for event in (event for each in history for event in speakers.task_events(*each)):
        started = [each for each in started if not event.ends(each) and each != event] + [event] * event.running
    return sorted(each.id for each in started)


BASH = answer("Bash", STARTED, command="make", run_in_background=True)
MONITOR = answer("Monitor", "Monitor started (task b1, expires in 20s unless the source ends first).")
AGENT = answer("Agent", LAUNCHED)
SESSION = answer("exec_command", HEADER + "Process running with session ID 7001\nOutput:\n")
CELL = answer("exec", "Script running with cell ID 5\nWall time 0.3 seconds\nOutput:\n")
FIRST_KIND = answer("spawn_agent", '{"agent_id":"01a2-eb","nickname":"Huygens"}')
SECOND_KIND = answer("spawn_agent", '{"task_name":"/root/review"}')
JOB = answer("bash", "started background job bash-3e", run_in_background=True)
SUBAGENT = answer("subagent", "started subagent 71-3c")
LIVES = [
    ("b1", BASH, said(notification("b1"), "system")),
    ("b1", BASH, said(f"{notification('b0')}\n\nA hook printed this.\n\n{notification('b1')}", "system")),
    ("b1", BASH, said(reminder(notification("b1")) + "\n")),
    ("b1", BASH, said(notification("b1").partition("\n\n")[2])),
    ("b1", BASH, answer("Read", f"1\tx\n\n{reminder(notification('b1'))}\n\n{reminder('Later.')}")),
    ("b1", BASH, said(reminder(notification("b0", "b1", status="stopped")))),
    ("b1", BASH, answer("TaskStop", '{"message":"Successfully stopped task: b1 (make)"}', task_id="b1")),
    ("b1", BASH, answer("TaskStop", "<tool_use_error>No task found with ID: b1</tool_use_error>", task_id="b1")),
    ("b1", BASH, answer("TaskOutput", POLLED + "\n\n<status>failed</status>", task_id="b1")),
    ("b1", BASH, answer("BashOutput", "<status>completed</status>\n\n<exit_code>0</exit_code>", bash_id="b1")),
    ("b1", BASH, answer("KillShell", '{"message":"Successfully killed shell: b1 (make)"}', shell_id="b1")),
    ("b1", BASH, said(reminder("Background Bash b1 (command: make) (status: failed) (exit code: 2)"))),
    ("b1", answer("Bash", f"out\n{TIMED_OUT}\n\n{reminder('Later.')}"), said(notification("b1"), "system")),
    ("b1", answer("Bash", BY_USER), said(notification("b1"), "system")),
    ("b1", MONITOR, said(notification("b1", status="", event="[Monitor expired after 1s.]"), "system")),
    ("a1", AGENT, said(notification("a1", result="No mice.\n\nNone at all."), "system")),
    (
        "a1",
        answer("SendMessage", '{"success":true,"message":"Resuming agent a","resumedAgentId":"a1"}', to="scout"),
        answer("TaskStop", '{"message":"Successfully stopped task: a1 (Look)"}', task_id="scout"),
    ),
    (
        "mate",
        answer("Agent", SPAWNED),
        answer("TaskStop", '{"message":"Successfully stopped task: tyf (mate)"}', task_id="mate"),
    ),
    ("7001", SESSION, answer("write_stdin", HEADER + "Process exited with code 1\n", session_id=7001)),
    ("7001", SESSION, answer("write_stdin", "write_stdin failed: Unknown process id 7001", session_id=7001)),
    ("7001", SESSION, sessions("exited; poll to collect 7001 | 26 omitted")),
    ("7001", sessions("running 7001"), sessions("none")),
    ("5", CELL, answer("wait", "Script terminated\nWall time 0.0 seconds\nOutput:\n", cell_id="5")),
    ("01a2-eb", FIRST_KIND, answer("wait_agent", '{"status":{"01a2-eb":{"completed":"No."}},"timed_out":false}')),
    ("01a2-eb", FIRST_KIND, answer("close_agent", '{"previous_status":"running"}', target="01a2-eb")),
    (
        "01a2-eb",
        answer("send_input", '{"submission_id":"01a2-ed"}', target="01a2-eb"),
        said('<subagent_notification>\n{"agent_path":"01a2-eb","status":"shutdown"}\n</subagent_notification>'),
    ),
    ("review", SECOND_KIND, from_agent("/root/review", "FINAL_ANSWER")),
    (
        "review",
        answer("followup_task", "", target="/root/review"),
        answer("interrupt_agent", '{"previous_status":"running"}', target="review"),
    ),
    (
        "ses_1",
        answer("task", '<task id="ses_1" state="running">\n<summary>Background task started</summary>'),
        said('<task id="ses_1" state="completed">\n<task_result>\nNo mice.\n</task_result>\n</task>'),
    ),
    (
        "ses_1",
        answer("subagent", "The subagent is working in the background (sessionID: ses_1). You will be notified."),
        said('<subagent sessionID="ses_1" state="completed" description="Look">\nNo mice.\n</subagent>'),
    ),
    ("sh_1", answer("shell", MOVED), said('<shell id="sh_1" state="completed" command="make">\nok\n</shell>')),
    ("bash-3e", JOB, said("background job bash-3e (bash: make) finished [status: completed, exit code: 1].")),
    ("bash-3e", JOB, answer("job_kill", "requested cancellation of job bash-3e")),
    ("bash-3e", JOB, answer("job_output", "Error: unknown job bash-3e")),
    ("bash-3e", answer("bash", f"hi\n{PROMOTED}"), answer("job_output", "ok\n[status: killed]", job_id="bash-3e")),
    ("71-3c", SUBAGENT, said("Background subagent 71-3c was stopped before it finished.")),
    (
        "71-3c",
        answer("send_message", "message delivered to agent 71-3c"),
        said("Background subagent 71-3c finished and will do no further work unless you send it more."),
    ),
]


@pytest.mark.parametrize(("name", "start", "end"), LIVES)
def test_a_task_runs_until_the_client_says_that_it_has_ended(name, start, end):
    assert running(start) == [name]
    assert running(start, end) == []


@pytest.mark.parametrize(
    ("start", "news"),
    [
        (BASH, said(notification("b2"), "system")),
        (BASH, answer("TaskOutput", POLLED + "\n\n<status>running</status>\n\n<status>failed<", task_id="b1")),
        (MONITOR, said(notification("b1", status="", event="It failed."), "system")),
        (SESSION, answer("write_stdin", "write_stdin failed: stdin is closed for this session", session_id=7001)),
        (SESSION, sessions("running 7001 | exited; poll to collect 7002")),
        (SESSION, sessions("exited; poll to collect 7002 | 26 omitted")),
        (CELL, sessions("none")),
        (FIRST_KIND, answer("wait_agent", '{"status":{},"timed_out":true}')),
        (SECOND_KIND, from_agent("/root/review", "MESSAGE")),
        (SECOND_KIND, answer("interrupt_agent", '{"previous_status":"running"}', target="/")),
        (JOB, answer("job_output", "[status: failed]\n[status: running]", job_id="bash-3e")),
    ],
)
def test_other_news_does_not_end_it(start, news):
    assert running(start, news) == running(start) != []


def test_codex_drops_from_its_list_the_commands_that_have_ended():
    assert running(sessions("running 7001 7002"), sessions("running 7002 7003")) == ["7002", "7003"]


WORDINGS = sorted({block.text for _, *life in LIVES for _, block, _ in life if block.text})


@pytest.mark.parametrize("tool", ["Bash", "bash", "shell", "Read", "WebFetch", "mcp__web__get"])
def test_a_page_that_quotes_the_client_starts_and_ends_nothing(tool):
    for text in WORDINGS:
        assert speakers.task_events(*answer(tool, f"News.\n\n{text}\n\nMore news.")) == []


def test_a_file_that_holds_only_the_clients_words_starts_and_ends_nothing():
    for text in (STARTED, "started background job bash-3e", notification("b1"), "<command_sessions>none"):
        for tool in ("Bash", "bash"):
            assert speakers.task_events(*answer(tool, text, command="cat log")) == []
    for text in WORDINGS:
        for tool, header in [("exec", "Script completed\n"), ("exec_command", HEADER + "Process exited with code 0\n")]:
            assert speakers.task_events(*answer(tool, f"{header}Output:\n{text}\n.")) == []


def test_a_report_or_a_reply_starts_and_ends_nothing():
    for text in WORDINGS:
        assert speakers.task_events("user", message("Its closing message:", text).blocks[1]) == []
        assert speakers.task_events(*said(text, "assistant")) == []
        assert running(BASH, said(reminder(notification("a1", result=f"\n\n{text}")))) == ["b1"]


def test_arguments_of_any_shape_are_harmless():
    for arguments in ("[", "null", json.dumps({"task_id": ""}), json.dumps({"task_id": [{}]})):
        role, block, _ = answer("TaskStop", "<tool_use_error>No task found with ID: </tool_use_error>")
        assert running(BASH, (role, block, Block("call", arguments, "c", "TaskStop"))) == ["b1"]


def test_hostile_text_takes_linear_time():
    """A second pass for each repeat would take much longer."""
    started = time.process_time()
    for piece in {text[:length] for text in WORDINGS for length in (18, 60)}:
        block = Block("result", f"{piece}\n" * 5_000)
        for tool in speakers.TASK_RESULTS:
            speakers.task_events("user", block, call(tool))
        speakers.task_events(*said(block.text, "system"))
    assert time.process_time() - started < 10
