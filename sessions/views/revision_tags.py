"""Tags and filters for what revisions and releases would do."""

from django import template

register = template.Library()
