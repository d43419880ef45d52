from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agent_sessions", "0004_plain_names"),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="error_source",
            field=models.JSONField(null=True),
        ),
    ]
