from django import forms


class PurgeForm(forms.Form):
    secret = forms.CharField()
    confirmed = forms.BooleanField(required=False)
