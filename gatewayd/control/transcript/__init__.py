"""A session's journal: writing it, following it, and reading it as messages."""
