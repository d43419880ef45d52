import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agent_sessions", "0005_job_error_source"),
    ]

    operations = [
        migrations.CreateModel(
            name="Release",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("item", models.IntegerField()),
                ("tokens", models.IntegerField()),
                (
                    "revision",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="releases",
                        to="agent_sessions.revision",
                    ),
                ),
                (
                    "session",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="releases",
                        to="agent_sessions.session",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="TierIndex",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=50)),
                ("first_seq", models.IntegerField()),
                ("last_seq", models.IntegerField()),
                ("message_count", models.IntegerField()),
                ("older", models.ManyToManyField(related_name="newer", to="agent_sessions.tierindex")),
                (
                    "revision",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="tier", to="agent_sessions.revision"
                    ),
                ),
                (
                    "session",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="tiers", to="agent_sessions.session"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Summary",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("cut", models.IntegerField()),
                ("tokens", models.IntegerField()),
                (
                    "revision",
                    models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, to="agent_sessions.revision"),
                ),
                (
                    "session",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="summaries",
                        to="agent_sessions.session",
                    ),
                ),
                (
                    "tier",
                    models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, to="agent_sessions.tierindex"),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Fold",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("cut", models.IntegerField()),
                ("tokens", models.IntegerField()),
                (
                    "revision",
                    models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, to="agent_sessions.revision"),
                ),
                (
                    "session",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="folds", to="agent_sessions.session"
                    ),
                ),
                (
                    "tier",
                    models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, to="agent_sessions.tierindex"),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="TierMessage",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "message",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="agent_sessions.message"
                    ),
                ),
                (
                    "tier",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="agent_sessions.tierindex",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="tierindex",
            name="messages",
            field=models.ManyToManyField(
                related_name="tiers", through="agent_sessions.TierMessage", to="agent_sessions.message"
            ),
        ),
        migrations.AddConstraint(
            model_name="tiermessage",
            constraint=models.UniqueConstraint(fields=("tier", "message"), name="one_tier_message"),
        ),
    ]
