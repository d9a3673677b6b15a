"""The one place that makes a chat model, and the offline stand-in. Start at `chat.py`."""
