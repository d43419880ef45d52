"""The managed settings that come by a macOS profile or the Windows registry, and in no settings file."""

import getpass
import json
import plistlib
import sys
from contextlib import suppress
from pathlib import Path
from xml.parsers.expat import ExpatError

from sessions.agents.base.launch import parse_settings, unknown_endpoint
from sessions.protocols.jsonbytes import Json

PROFILES = Path("/Library/Managed Preferences")
PROFILE = "com.anthropic.claudecode.plist"
KEY = r"SOFTWARE\Policies\ClaudeCode"


def layers() -> list[tuple[str, Json]]:
    """Each one's place and settings, weakest first."""
    found: list[tuple[str, Json]] = []
    if sys.platform == "darwin":
        paths = (PROFILES / PROFILE, PROFILES / getpass.getuser() / PROFILE)
        found += [(str(path), _profile(path)) for path in paths if path.exists()]
    elif sys.platform == "win32":
        import winreg

        for hive in ("HKEY_CURRENT_USER", "HKEY_LOCAL_MACHINE"):
            with suppress(OSError), winreg.OpenKey(getattr(winreg, hive), KEY) as key:
                place = f"{hive}\\{KEY}"
                found.append((place, parse_settings(str(winreg.QueryValueEx(key, "Settings")[0]), json.loads, place)))
    return found


def _profile(path: Path) -> Json:
    try:
        return dict(plistlib.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError, ExpatError) as error:
        raise unknown_endpoint(f"{path} cannot be read: {error}") from None
