"""Templates without their indentation, which would otherwise be sent with every page."""

import re

from django.template import Origin
from django.template.loaders import filesystem

INDENTATION = re.compile(r"^ +", re.MULTILINE)


class Loader(filesystem.Loader):
    def get_contents(self, origin: Origin) -> str:
        """This is the template's source, so the values written into it keep their spaces."""
        return INDENTATION.sub("", super().get_contents(origin))
