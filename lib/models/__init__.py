"""The one place that makes a chat model, and the offline stand-in.

Only `chat` imports LangChain, and `endpoint` imports no SDK at all.
"""
