"""Every setting is explained, and the reference pages say what the code does."""

from typing import get_args

import pytest

from sessions.engine.conditions.policy import PRESETS, SETTINGS, Mode
from sessions.services.policy import descriptions
from tests import reference


def test_every_setting_preset_and_mode_has_its_explanation():
    assert descriptions.SETTINGS.keys() == SETTINGS.keys()
    assert descriptions.PRESETS.keys() == PRESETS.keys()
    assert descriptions.MODES.keys() == set(get_args(Mode))


@pytest.mark.parametrize("name", reference.NAMES)
def test_the_reference_matches_the_code(name):
    assert reference.path_of(name).read_text(encoding="utf-8") == reference.text_of(name), "Run make reference"
