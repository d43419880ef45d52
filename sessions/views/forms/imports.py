"""Uploading logs, and choosing folders to follow."""

from pathlib import Path
from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from sessions.views.forms.base import ButtonForm, PageForm


class FilesInput(forms.FileInput):
    allow_multiple_selected = True


class FilesField(forms.FileField):
    def __init__(self, **options: Any) -> None:
        # The import's report names an empty file, and the others are still read.
        super().__init__(required=False, allow_empty_file=True, **options)

    def clean(self, data: Any, initial: Any = None) -> list[Any]:
        clean_one = super().clean
        return [clean_one(file, initial) for file in data or ()]


class UploadForm(PageForm):
    logs = FilesField(label=_("Files or archives"), widget=FilesInput({"class": "drop"}))
    folder = FilesField(label=_("Or a whole folder"), widget=FilesInput({"class": "drop", "webkitdirectory": True}))


class ScanForm(ButtonForm):
    follow = forms.BooleanField(required=False)


class UnfollowForm(ButtonForm):
    folder = forms.CharField(strip=False)

    def clean_folder(self) -> Path:
        return Path(self.cleaned_data["folder"])
