from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agent_sessions", "0022_word_index"),
    ]

    operations = [
        migrations.AlterField(
            model_name="request",
            name="purpose",
            field=models.CharField(
                choices=[
                    ("step", "Step"),
                    ("round", "Round"),
                    ("summary", "Summary"),
                    ("side", "Side"),
                    ("unfolded", "Unfolded"),
                ],
                default="step",
                max_length=8,
            ),
        ),
    ]
