"""Sending notifications. When to send one is for `sessions/attention.py` to say."""
