import os
import tempfile

from foldctl import boot
from tests import reference

with tempfile.TemporaryDirectory() as home:
    os.environ["FOLDCTL_HOME"] = home
    boot.set_up_django()
    for name in reference.NAMES:
        reference.path_of(name).write_text(reference.text_of(name), encoding="utf-8")
