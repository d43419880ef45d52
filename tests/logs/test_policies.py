import json

import pytest

from sessions.engine.conditions.policy import SETTINGS, resolve
from sessions.services.policy import plugin_keys
from sessions.services.policy.policy_files import BadPolicy, read_policy

PATCH = """
- id: fold-context-ui
  name: dsh-fold-context
  config: {uiOnly: true}
- id: preset-standard
  config:
    plugins:
      - id: bash
        config:
          cwd: !!js process.cwd()
      - id: compaction
        config:
          - id: fold-context
            name: dsh-fold-context
            config:
              compaction:
                thresholdRatio: .7
                maxTokens: 4000
                headroomTokens: 65536
                retainTokens: 1e4
                summarizationModel: small
                modelPolicies:
                  - {provider: deepseek, model: "pro[1m]", retainRatio: 0.1}
              reminders:
                enabled: no
                ignoredBackoffSteps: [3, 09]
"""


def test_history_folds_config_keeps_its_meaning():
    config = {"dryRun": True, "triggerSurfaceTokens": 300_000, "indexFull": False, "indexDir": "x", "_note": "mine"}
    read = read_policy(json.dumps(config, indent="\t").encode("utf-16"))
    policy = resolve([("user", read.settings)]).policy
    assert (policy.preset, policy.mode, policy.trigger_tokens, policy.tier_files) == (
        "history-fold",
        "review",
        300_000,
        False,
    )
    assert policy.target_tokens is None  # an absolute line counts only if the file has it
    assert "indexDir" in str(read.ignored[0])
    assert read_policy(b'{"enabled": false, "dryRun": true}').settings["mode"] == "off"


def test_fold_contexts_options_are_found_inside_a_patch_file():
    read = read_policy(PATCH.encode())
    assert read.settings == {
        "preset": "fold-context",
        "trigger_ratio": 0.7,
        "summary_max_tokens": 4000,
        "retain_tokens": 10_000,
        "reminders": False,
        "reminder_backoff_steps": (3, 9),
    }
    assert read.models == {"pro[[]1m]": {"retain_ratio": 0.1, "retain_tokens": None}}
    assert "FOLDCTL_SUMMARY_MODEL" in str(read.ignored[0])
    assert read_policy(b"release:\n  catalogLimit: 9").settings == {"preset": "fold-context", "catalog_limit": 9}


def test_our_own_file_may_say_off_and_set_values_by_model():
    read = read_policy(b"mode: off\nreminders: on\nmodels:\n  claude-*:\n    window: 200_000\n")
    assert (read.settings, read.models) == ({"mode": "off", "reminders": True}, {"claude-*": {"window": 200_000}})


def test_every_option_leads_to_a_setting():
    assert {*plugin_keys.HISTORY_FOLD.values(), *plugin_keys.FOLD_CONTEXT.values()} <= set(SETTINGS)


ALIASES = "- &a0 [x]\n" + "".join(f"- &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"triggerRatio": 75}', ["`triggerRatio` is 75", "0.75 for 75%"]),
        ('{"triggerRatio": "0.75", "minFoldNodes": -1}', ["'0.75'", "without quotes", "`minFoldNodes` is -1"]),
        ('{"dryRun": true, "keepRecentNode": 5}', ["`keepRecentNode` (5)", "Did you mean `keepRecentNodes`?"]),
        ('{"dryRun": true, "dryRun": false}', ["`dryRun` is set twice"]),
        ('{"dryRun": true,\n}', ["line 2"]),
        ("mode: quick", ["`mode` is 'quick'", "auto, off, review"]),
        ("summary:\n  images: all", ["`summary.images` is 'all'", "auto, references"]),
        ("compaction:\n  retainTokens: !!js 2 * 8", ["`compaction.retainTokens`", "Write its value"]),
        ("compaction:\n  modelPolicies: [{retainRatio: 0.1}]", ["names no model"]),
        ("compaction:\n\tauto: true", ["line 2"]),
        (PATCH + PATCH.replace(".7", ".6"), ["2 times"]),
        (ALIASES, ["no enabled `dsh-fold-context`"]),
        ("[" * 5000, ["nested too deeply"]),
        ("# nothing", ["sets nothing"]),
        (" " * 600_000, ["limit"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_problem_is_named_with_its_fix(text, words):
    with pytest.raises(BadPolicy) as raised:
        read_policy(text.encode())
    assert [word for word in words if word not in str(raised.value)] == []
