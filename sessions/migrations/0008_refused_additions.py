from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agent_sessions", "0007_fill_folds_and_releases"),
    ]

    operations = [
        migrations.AddField(
            model_name="modellimit",
            name="refuses_options",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="modellimit",
            name="refuses_tools_from",
            field=models.IntegerField(null=True),
        ),
    ]
