"""The providers that need no set-up. The settings import this, so it imports nothing."""

VENDORS = {
    "anthropic": "https://api.anthropic.com",
    "openai": "https://api.openai.com/v1",
    "deepseek": "https://api.deepseek.com",
}
