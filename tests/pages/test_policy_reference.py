"""Every setting is explained, in the editor and in the manual alike."""

from typing import get_args

from sessions.engine.conditions.policy import PRESETS, SETTINGS, Mode
from sessions.services.policy import descriptions
from tests import policy_reference


def test_every_setting_preset_and_mode_has_its_explanation():
    assert descriptions.SETTINGS.keys() == SETTINGS.keys()
    assert descriptions.PRESETS.keys() == PRESETS.keys()
    assert descriptions.MODES.keys() == set(get_args(Mode))


def test_the_manual_matches_the_code():
    assert policy_reference.PAGE.read_text() == policy_reference.current(), "Run python -m tests.policy_reference"
