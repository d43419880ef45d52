"""What a user does in each agent's terminal: answer a question, approve a plan, refuse a call, cut in."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from tests.agents import recipes
from tests.agents.recipes import RECIPES, Recipe
from tests.standin import Call, Reply
from tests.standin.script import new_id

TASK = "Plan the move to the new depot."
QUESTION = "Which store shall hold the crates?"
ANSWER = "Neither, keep the flat files."
REASON = "Never deploy from this laptop."
MID_TURN = "Leave the billing folder alone."
PAUSE = "The dialogue is over."
NEXT_TASK = "Read the logs."
STEPS = [f"Carry crate {n} to bay {n * 7} and have the porter sign for it." for n in range(1, 37)]
PLAN = "# The move\n" + "\n".join(f"{n}. {step}" for n, step in enumerate(STEPS, 1))
OPTIONS = [{"label": "Postgres", "description": "Large."}, {"label": "SQLite", "description": "Small."}]
ASKED = {"question": QUESTION, "header": "Store", "options": OPTIONS}
EVERYTHING = (TASK, QUESTION, ANSWER, *STEPS, REASON, MID_TURN)


@dataclass
class Scene:
    recipe: Recipe
    arguments: list[str]
    play: Callable  # given the stage, takes the agent through the dialogue
    said: tuple[str, ...] = EVERYTHING
    plan_mode: tuple[str, ...] = ()  # how the agent says that it began, and that it ended
    files: dict = field(default_factory=dict)
    interactive: bool = True


def calling(tool, **arguments):
    return Reply(calls=[Call(tool, arguments)])


def writing_the_plan(tool, path_name):
    """The agent names the plan's file in its prompt."""
    return lambda request: calling(tool, content=PLAN, **{path_name: re.search(r"/\S+/plans/\S+\.md", request.text)[0]})


def claude(stage):
    terminal = stage.terminal
    stage.script(
        calling("AskUserQuestion", questions=[ASKED | {"multiSelect": False}]),
        writing_the_plan("Write", "file_path"),
        calling("ToolSearch", query="select:ExitPlanMode"),
        calling("ExitPlanMode"),
        calling("Bash", command="touch deployed"),
        stage.held_step,
    )
    terminal.wait_for("plan mode on")
    terminal.enter(TASK)
    terminal.wait_for("Type something")
    terminal.press("Down", "Down")
    terminal.enter(ANSWER)
    terminal.wait_for("manually approve edits")
    terminal.press("Down", "Enter")
    terminal.wait_for("tab to amend")
    terminal.press("Up", "Tab")
    terminal.enter(REASON)
    stage.cut_in(MID_TURN)


def codex(stage):
    terminal = stage.terminal
    asking = {"type": "function_call", "id": new_id("fc_"), "call_id": new_id("call_"), "status": "completed"}
    asking |= {"namespace": "message_user", "name": "request_user_input"}
    stage.script(
        Reply(extra=[asking | {"arguments": json.dumps({"questions": [ASKED | {"id": "store"}]})}]),
        f"<proposed_plan>\n{PLAN}\n</proposed_plan>",
        Reply(calls=[recipes.script("touch deployed", sandbox_permissions="require_escalated", justification="Go?")]),
        stage.held_step,
    )
    terminal.wait_for("GPT-6.2-Sol")
    terminal.press("BTab")
    terminal.wait_for("Plan mode")
    terminal.enter(TASK)
    terminal.wait_for("None of the above")
    terminal.press("Down", "Down", "Tab")
    terminal.enter(ANSWER)
    terminal.wait_for("Implement this plan?")
    terminal.press("Enter")
    terminal.wait_for("what to do differently")
    terminal.press("Escape")
    terminal.wait_for("interrupted")
    terminal.enter(REASON)
    stage.cut_in(MID_TURN)


def opencode(stage):
    terminal = stage.terminal
    stage.script(
        calling("question", questions=[ASKED]),
        writing_the_plan("write", "filePath"),
        calling("plan_exit"),
        calling("bash", command="touch deployed", description="Deploy."),
        stage.held_step,
    )
    terminal.wait_for("Ask anything")
    terminal.enter(TASK)
    terminal.wait_for("Type your own answer")
    terminal.press("Down", "Down", "Enter")
    terminal.enter(ANSWER)
    terminal.wait_for("switch to the build agent")
    terminal.press("Enter")
    terminal.wait_for("Permission required")
    terminal.press("Right", "Right", "Enter")
    terminal.enter(REASON)
    stage.cut_in(MID_TURN)


def pi(stage):
    stage.script(stage.held_step)
    stage.terminal.wait_for("claude-opus-5-5")
    stage.terminal.enter(TASK)
    stage.cut_in(MID_TURN)


def dsh(stage):
    stage.script(
        calling("ask_user_question", questions=[ASKED | {"id": "store"}]),
        calling("exit_plan_mode", plan="# A first draft"),
        calling("exit_plan_mode", plan=PLAN),
        PAUSE,
    )


# DSH ships no terminal interface, so a plugin takes the user's part through the hooks that its web page uses.
DSH_USER = f"""export const inject = ["planMode"];
function message(text) {{
  return {{ id: crypto.randomUUID(), role: "user", content: [{{ type: "text", text }}], source: {{ kind: "user" }} }};
}}
export function apply(ctx) {{
  const typed = [{json.dumps(ANSWER)}, {json.dumps(REASON)}];
  ctx.on("agent/created", ({{ agent }}) => void ctx.planMode.set(agent, true));
  ctx.on("user-questions/request", ({{ agent, questions: [{{ id, intent }}] }}) => {{
    if (typed.length) return {{ answers: [{{ id, selected: [], custom: typed.shift() }}] }};
    agent.steer(message({json.dumps(MID_TURN)}));
    agent.followup(message({json.dumps(NEXT_TASK)}));
    return {{ answers: [{{ id, selected: [intent.approve] }}] }};
  }});
}}"""
DSH_PLUGINS = [{"id": "ask", "name": "@deepseek-ai/dsh-tool-ask-user"}, {"id": "user", "name": "./user.mjs"}]
CLAUDE_STATE = {
    "hasCompletedOnboarding": True,
    "hasSeenAutoDefaultNudge": True,
    "hasSeenAutoDefaultNotice": True,
    "customApiKeyResponses": {"approved": ["dummy"]},
    "projects": {"{home}/project": {"hasTrustDialogAccepted": True}},
}
CODEX_CONFIG = recipes.COMPANY + '\nprojects."{home}/project".trust_level = "trusted"'
OPENCODE = RECIPES["opencode"]


def claude_on(model):
    return Scene(
        recipes.claude(model),
        ["--model", model, "--permission-mode", "plan"],
        claude,
        plan_mode=("Plan mode is active", "Exited Plan Mode"),
        files={".claude.json": json.dumps(CLAUDE_STATE)},
    )


SCENES = {
    "claude-sonnet": claude_on("claude-sonnet-4-6"),
    "claude-opus": claude_on("claude-opus-5-5"),
    "codex": Scene(
        recipes.codex("gpt-6.2-sol", recipes.cat_by_script, CODEX_CONFIG),
        ["-m", "gpt-6.2-sol", "-s", "read-only", "-a", "on-request"],
        codex,
        plan_mode=("# Plan Mode", "You are now in Default mode"),
    ),
    "opencode": Scene(
        replace(OPENCODE, env=OPENCODE.env | {"OPENCODE_EXPERIMENTAL_PLAN_MODE": "1"}),
        ["-m", "anthropic/claude-opus-5-5", "--agent", "plan"],
        opencode,
        plan_mode=("Plan mode is active", "changed from plan to build"),
        files={"project/opencode.json": json.dumps({"permission": {"bash": {"touch *": "ask"}}})},
    ),
    "pi": Scene(replace(RECIPES["pi"], files={}), ["--model", "anthropic/claude-opus-5-5"], pi, (TASK, MID_TURN)),
    "dsh": Scene(
        RECIPES["dsh"],
        ["--profile", "headless", "--patch", "../user.yml", TASK],
        dsh,
        files={"user.yml": json.dumps([{"insert": DSH_PLUGINS}]), "user.mjs": DSH_USER},
        interactive=False,
    ),
}
