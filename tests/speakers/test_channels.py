"""Each agent's channels, in the shapes that the real agents send."""

import json

import pytest

from sessions.agents import speakers
from sessions.agents.speakers import first_words
from sessions.engine.history import items
from sessions.engine.history.messages import Block, Parsed
from sessions.protocols import responses
from tests.speakers.wire import (
    APPROVED,
    EXITED,
    MID_TURN,
    NOTIFICATION,
    REASON,
    REFUSED,
    call,
    heard,
    labelled,
    message,
    reminder,
    result,
    spoken,
)

QUESTIONS = [{"id": "q", "question": "Which oven?", "options": [{"label": "Gas", "description": "Quick."}]}]
ANSWER = '"Which oven?"="Wood."'
LOCAL = (
    "<command-name>/model</command-name>\n    <command-message>model</command-message>\n"
    "    <command-args>opus</command-args>\n"
)
PROMPT = (
    "<command-message>bake</command-message>\n<command-name>/bake</command-name>\n"
    "<command-args>two rye loaves</command-args>\n"
)
RULES = "# AGENTS.md instructions for /bakery\n\n<INSTRUCTIONS>\nWash first.\n</INSTRUCTIONS>"
SKILL = '<skill name="knead" location="/k">\nFold twice.\n</skill>'
FILE = "<path>/menu</path>\n<type>file</type>\n<content>\n1: rye\n</content>"
GOAL = '<goal_round>\nObjective: "Fill the shelves"\nRound: 1/256\n</goal_round>'


@pytest.mark.parametrize("tool", ["AskUserQuestion", "request_user_input", "question", "ask_user_question"])
def test_a_question_is_the_agents(tool):
    asked = speakers.utterances("assistant", call(tool, questions=QUESTIONS))
    assert labelled(asked) == [("agent question", "Which oven?\n- Gas: Quick.")]


@pytest.mark.parametrize(
    ("tool", "text"),
    [
        ("AskUserQuestion", f"The user answered: {ANSWER}. Read the answers carefully."),
        ("AskUserQuestion", f"Your questions have been answered: {ANSWER}. You can now continue with these answers."),
        ("question", f"User has answered your questions: {ANSWER}. You can now continue with the user's answers."),
        ("request_user_input", '{"answers":{"q":{"answers":["Wood."]}}}'),
        ("ask_user_question", '{"answers":[{"id":"q","selected":[],"custom":"Wood."}]}'),
    ],
)
def test_an_answer_is_the_users(tool, text):
    assert heard(result(text), answers=call(tool, questions=QUESTIONS)) == [("user answer", ANSWER)]


def test_an_answer_may_come_later_as_a_message():
    asked = call("request_user_input_async", questions=[{"title": "Which oven?", "options": ["Gas"]}])
    assert labelled(speakers.utterances("assistant", asked)) == [("agent question", "Which oven?\n- Gas")]
    codex = '[{"answer":"Wood.","question":"Which oven?"}]'
    dsh = {
        "kind": "answer_to_pending_question",
        "questions": QUESTIONS,
        "answers": [{"id": "q", "selected": ["Wood."]}],
    }
    texts = [
        f"<send_user_message_question_reply>\n{codex}\n</send_user_message_question_reply>",
        json.dumps(dsh, separators=(",", ":")),
    ]
    assert heard(*texts) == [("user answer", ANSWER)] * 2


@pytest.mark.parametrize(
    ("tool", "text", "label"),
    [
        ("Bash", REASON.format("Too hot."), "user refusal"),
        ("ExitPlanMode", REASON.format("Too hot."), "user refusal"),
        ("mcp__oven__heat", REASON.format("Too hot."), "user refusal?"),
        ("exit_plan_mode", "Error: The user chose to keep planning; their feedback: Too hot.", "user refusal"),
        (
            "edit",
            "The user rejected permission to use this specific tool call with the following feedback: Too hot.",
            "user refusal",
        ),
    ],
)
def test_the_reason_for_a_refusal_is_the_users(tool, text, label):
    assert heard(result(text, error=True), answers=call(tool)) == [(label, "Too hot.")]


def test_a_refusal_without_a_reason_is_a_notice():
    said = heard(result(REFUSED + "STOP and wait.", error=True), answers=call("Edit"))
    assert said == [
        ("notice refusal", "The user doesn't want to proceed with this tool use."),
        ("tool", "The tool use was rejected. STOP and wait."),
    ]


def test_a_call_that_was_stopped_was_not_refused():
    stopped = "this call was stopped while running. It may have run in part."
    text = f"{REFUSED}Correction to the text above: {stopped} Still wait."
    assert heard(result(text, error=True), answers=call("Bash")) == [("notice interruption", stopped)]


def test_a_reason_that_the_client_repeats_is_heard_once():
    said = heard(result(REASON.format("No."), error=True), "[Tool call refused by user] No.", answers=call("Bash"))
    assert said == [("tool", REASON.format("No.")), ("user refusal", "No.")]


def test_an_approved_plan_is_the_users_and_ends_plan_mode():
    text = f"{APPROVED.format('1. Mix.')}\n\n{reminder(EXITED)}"
    said = spoken(message(result(text)), call("ExitPlanMode", plan="1. Before the user's edit."))
    assert labelled(said)[1:] == [("user plan", "1. Mix."), ("notice mode", EXITED)]
    [began] = spoken(message(reminder("Plan mode is active. Edit nothing.")))
    assert (began.topic, began.subject) == (said[-1].topic, said[-1].subject) == ("mode", "plan mode")


@pytest.mark.parametrize(
    ("tool", "text"), [("ExitPlanMode", "User has approved your plan."), ("exit_plan_mode", "Plan approved — go on.")]
)
def test_an_approved_plan_may_be_in_the_call_alone(tool, text):
    said = heard(result(text), answers=call(tool, plan="1. Mix."))
    assert said == [("notice mode", text), ("user plan", "1. Mix.")]


def test_a_proposed_plan_is_the_agents():
    reply = heard("Here.\n<proposed_plan>\n1. Mix.\n</proposed_plan>", role="assistant")
    assert reply == [("agent", "Here."), ("agent plan", "1. Mix.")]
    written = call("write", filePath="/bakery/.opencode/plans/1-rye.md", content="1. Mix.")
    assert labelled(speakers.utterances("assistant", written)) == [("agent plan", "1. Mix.")]
    assert speakers.utterances("assistant", call("write", filePath="/bakery/plans/rye.md", content="1. Mix.")) == []


def test_a_message_in_mid_turn_is_proven_only_as_a_block_of_its_own():
    text = MID_TURN.format("Less salt.")
    assert heard(result("ok"), text) == heard(result("ok"), reminder(text)) == [("tool", "ok"), ("user", "Less salt.")]
    appended = result(f"ok\n\n{reminder(text)}\n\n{reminder('5 tokens left')}\n")
    assert heard(appended) == [("tool", "ok"), ("user?", "Less salt."), ("notice?", "5 tokens left")]


def test_a_system_message_is_split_into_its_notices():
    server = "# MCP Server Instructions\n\nThese servers have some:\n\n## mill\nGrind finely."
    text = "\n\n".join([server, NOTIFICATION.format("No mice."), EXITED, "Today's date is Monday."])
    assert [(each.speaker, each.topic, each.text) for each in spoken(message(text, role="system"))] == [
        ("notice", "instructions", server),
        ("notice", "", "Agent done"),
        ("report", "", "No mice."),
        ("notice", "mode", EXITED),
        ("notice", "", "Today's date is Monday."),
    ]
    assert spoken(message(text, role="system"))[0].subject == "mill"


@pytest.mark.parametrize(
    ("tool", "content"),
    [
        ("Agent", [result("No mice.\nagentId: a1 (use SendMessage)\n<usage>tokens: 9</usage>")]),
        ("task", [result('<task id="ses_1" state="completed">\n<task_result>\nNo mice.\n</task_result>\n</task>')]),
        ("wait_agent", [result('{"status":{"a1":{"completed":"No mice."}},"timed_out":false}')]),
        ("subagent_fork", [result("No mice.")]),
        ("", [NOTIFICATION.format("No mice.") + "\nFull transcript available at: /tasks/a1.output"]),
        ("", [reminder("[SYSTEM NOTIFICATION - NOT USER INPUT]\n\n" + NOTIFICATION.format("No mice."))]),
        ("", ['<subagent_notification>\n{"status":{"completed":"No mice."}}\n</subagent_notification>']),
        ("", ["Background subagent a1 finished.", "Its closing message:", "No mice."]),
        ("", ["Background subagent a1 finished.\nIts closing message:\nNo mice."]),
        ("", ["Agent a1 sent a message: ", "No mice."]),
    ],
)
def test_a_sub_agent_reports(tool, content):
    assert [each for each in heard(*content, answers=call(tool)) if each[0] != "notice"] == [("report", "No mice.")]
    assert all(block.injected for block in message(*content).blocks if block.kind == "text")


def test_a_sub_agent_reports_in_an_item_of_its_own():
    said = {"type": "input_text", "text": "Message Type: FINAL_ANSWER\nSender: /root/cat\nPayload:\nNo mice."}
    item = {"type": "agent_message", "author": "/root/cat", "recipient": "/root", "content": [said]}
    assert labelled(spoken(responses.parse(json.dumps(item).encode()))) == [("report", "No mice.")]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ([LOCAL], [("user command", "/model opus")]),
        ([PROMPT, "Bake well."], [("user command", "/bake two rye loaves"), ("notice instructions", "Bake well.")]),
        ([PROMPT + "\nBake well."], [("user command", "/bake two rye loaves"), ("notice instructions", "Bake well.")]),
        (
            [result("Launching skill: bake"), "Bake well.", "Thanks."],
            [("tool", "Launching skill: bake"), ("notice instructions", "Bake well."), ("user", "Thanks.")],
        ),
        (
            ["<bash-input>ls</bash-input>\n", "<bash-stdout>rye</bash-stdout><bash-stderr></bash-stderr>"],
            [("user command", "!ls"), ("tool", "rye")],
        ),
        (
            ["<user_shell_command>\n<command>\nls\n</command>\n<result>\nrye\n</result>\n</user_shell_command>"],
            [("user command", "!ls"), ("tool", "rye")],
        ),
        (["Ran `ls`\n```\nrye\n```"], [("user command", "!ls"), ("tool", "```\nrye\n```")]),
        (
            [f"{reminder('One.')}\nBake.\n\n[Request interrupted by user]\n\nStop.\n{reminder('Two.')}"],
            [
                ("notice", "One."),
                ("user", "Bake."),
                ("notice interruption", "[Request interrupted by user]"),
                ("user", "Stop."),
                ("notice", "Two."),
            ],
        ),
        ([f"{RULES}\n\nBake."], [("notice instructions", RULES), ("user", "Bake.")]),
        ([f"{SKILL}\n\nBake."], [("notice instructions", SKILL), ("user", "Bake.")]),
        (
            ["# Files mentioned by the user:\n\n## a.png\n\n## My request for Codex:\nBake."],
            [("notice", "# Files mentioned by the user:\n\n## a.png"), ("user", "Bake.")],
        ),
        (
            ['<codex_internal_context source="user_goal">\nUser set the goal: "Bake"\n</codex_internal_context>'],
            [("user command", "/goal Bake")],
        ),
        (["See @menu", FILE], [("user", "See @menu"), ("tool", FILE)]),
        (["Implement the following plan:\n\n1. Mix."], [("user plan", "1. Mix.")]),
    ],
)
def test_the_users_words_are_told_from_what_surrounds_them(content, expected):
    assert heard(*content) == expected


@pytest.mark.parametrize(
    "content",
    [
        ["This session is being continued from a previous conversation. We baked."],
        ["Another language model started to solve this problem. We baked."],
        ["The conversation history before this point was compacted into the following summary: We baked."],
        ["This is an automatically generated checkpoint of it.\n\n<compacted-summary>", "We baked."],
    ],
)
def test_a_clients_summary_is_not_the_users(content):
    label, text = heard(*content)[-1]
    assert (label, text[-9:]) == ("notice summary", "We baked.")


@pytest.mark.parametrize(
    "text",
    [
        "Why does <system-reminder>this</system-reminder> show?",
        f"What is this?\n```\n{reminder('Plan mode is active.')}\n```",
        "<system-reminder>\nis never closed",
        "Plan mode is active, so only read.",
        "Ran `make` and it failed.",
    ],
)
def test_a_user_may_write_about_the_wrappers(text):
    assert heard(text) == [("user", text)]


@pytest.mark.parametrize("arguments", ["[]", "{", '{"questions":3}', '{"questions":[7,{"options":[{"label":1}]}]}'])
def test_arguments_of_any_shape_are_no_error(arguments):
    for tool in {*speakers.CALLS, *speakers.RESULTS}:
        made = Block("call", arguments, "c", tool)
        assert speakers.utterances("assistant", made) == []
        assert [text for _, text in heard(result('{"answers":[1],"status":2}'), answers=made)] == [
            '{"answers":[1],"status":2}'
        ]


def flags(parsed):
    return [(part.injected, part.standing.partition(":")[0]) for part in items.measure(parsed, len)]


def test_the_stored_flags_follow_the_speakers():
    late = reminder("# MCP Server Instructions\n\n## mill\nGrind finely.")
    parsed = message(late, reminder("Today's date is Monday."), reminder(MID_TURN.format("Stop.")), f"{RULES}\n\nGo.")
    assert flags(parsed) == [(True, "text"), (True, ""), (False, ""), (False, "text")]
    calls = [call("Skill", skill="bake"), call("bash", command="cat AGENTS.md"), call("bash", command="rg x AGENTS.md")]
    assert flags(speakers.annotated(Parsed("assistant", calls))) == [(False, "skill"), (False, "read"), (False, "")]


def test_a_changed_rule_file_takes_the_place_of_the_old_one():
    texts = [RULES, RULES.replace("Wash", "Rinse"), RULES.replace("/bakery", "/mill")]
    old, new, other = (block.standing for block in message(*texts).blocks)
    assert old == new != other


def test_a_log_tells_what_the_wording_does_not():
    parsed = speakers.annotated(Parsed("user", [Block("text", "Review the diff.")]), synthetic=True)
    assert (labelled(spoken(parsed)), flags(parsed)) == ([("notice", "Review the diff.")], [(True, "")])
    [ended] = spoken(message(reminder(json.dumps({"planExists": True, "type": "plan_mode_exit"}))))
    assert (ended.topic, ended.subject) == ("mode", "plan mode")


@pytest.mark.parametrize(
    ("texts", "title"),
    [
        (["/mode", LOCAL, NOTIFICATION.format("No mice."), "Ran `ls -l .`\n```\n```", RULES, "Bake."], "Bake."),
        (["/mode\n\nBake."], "Bake."),
        (["/tmp is full again"], "/tmp is full again"),
        ([PROMPT, "Thanks."], "two rye loaves"),
        ([GOAL], "Fill the shelves"),
        ([reminder("Today's date is Monday."), LOCAL], ""),
    ],
)
def test_a_title_is_the_users_first_request(texts, title):
    assert first_words(map(message, texts)) == title
