from foldctl import server as commands


def test_a_websocket_attempt_is_turned_away_without_a_warning(server, user):
    url = server.command("url", "openai", "--user", user.username).stdout.strip()
    assert commands.fetch(f"{url}/responses", {"connection": "Upgrade", "upgrade": "websocket"}, 30)[0] == 426
    assert "upgrade" not in server.log
    assert "WebSocket library" not in server.log
